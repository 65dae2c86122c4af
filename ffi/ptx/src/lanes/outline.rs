//! Joins the two functions that GCC outlines from a region and its `parallel` construct into one.
//!
//! A kernel `k` has the runtime call `k$impl` on the first thread of each team. That passes a second
//! function, the body, to `GOMP_parallel`. Here the body's statements are put after that call, with
//! their registers renamed, so that one graph shows all that a region does.

use super::refusal::{Refusal, require};
use crate::syntax::{Function, Graph, Item, Kind, Object, rename};

/// A team's code is in a loop that calls this, with a true last argument the first time.
pub const NEXT_TEAM: &str = "GOMP_teams4";
pub const PARALLEL: &str = "GOMP_parallel";
/// The label that follows the body.
pub const JOINED: &str = "$offmap_joined";
/// The register that holds the body's argument.
pub const ARGUMENT: &str = "%ar0_body";
const DATA: &str = "%offmap_fork_data";

pub struct Outline<'a> {
    /// The functions that the text stands for.
    pub sources: Vec<&'a Item<'a>>,
    pub text: String,
}

impl<'a> Outline<'a> {
    pub fn of(kernel: &str, object: &'a Object<'a>) -> Result<Self, Refusal> {
        let definition = |name: &str| object.definitions.get(name).ok_or(Refusal::UnknownShape);
        let team = definition(&format!("{kernel}$impl"))?;
        let function = Function::parse(team.text);
        let forks = function.calls_of(PARALLEL);
        let (mut sources, mut texts) = (vec![team], Vec::new());
        texts.extend(function.lines.iter().map(|line| line.text.to_string()));
        if let Some(&first) = forks.first() {
            let graph = Graph::new(&function).ok_or(Refusal::UnknownShape)?;
            let has_four = |&at: &usize| function.lines[at].operands.len() == 4;
            require(forks.iter().all(has_four), Refusal::UnknownShape)?;
            let name = common_argument(&graph, &forks, 0).ok_or(Refusal::InnerParallel)?;
            let body = definition(name)?;
            let data = match forks.len() {
                1 => function.lines[first].operands[1],
                _ => DATA,
            };
            let inlined = inline(body.text, data);
            require(!inlined.contains("[%in_ar"), Refusal::UnknownShape)?;
            match forks.len() {
                1 => texts[first] += &inlined,
                _ => merge(&graph, &forks, &inlined, &mut texts),
            }
            sources.push(body);
        }
        let text = format!("{{\n{}}}\n", texts.concat());
        Ok(Self { sources, text })
    }
}

/// The constant that all the calls pass at `index`.
fn common_argument<'a>(graph: &Graph<'_, 'a>, calls: &[usize], index: usize) -> Option<&'a str> {
    let argument = |&at: &usize| graph.constant(graph.function.lines[at].operands[index], at);
    let first = argument(calls.first()?);
    first.filter(|_| calls.iter().all(|at| argument(at) == first))
}

/// Makes the calls that an unrolled loop has for one `parallel` construct into jumps to one call.
fn merge(graph: &Graph, forks: &[usize], body: &str, texts: &mut [String]) {
    let num_threads = common_argument(graph, forks, 2).unwrap_or("%offmap_fork_threads");
    let mut call = format!(
        "$offmap_fork:\n{{\nst.param.u64 [%out_arg1],0;\nst.param.u64 [%out_arg2],{DATA};\n\
         st.param.u32 [%out_arg3],{num_threads};\nst.param.u32 [%out_arg4],0;\n\
         call {PARALLEL};\n}}\n{body}"
    );
    for &at in forks {
        let arguments = &graph.function.lines[at].operands;
        texts[at] = format!(
            "mov.u64 {DATA},{};\nmov.u32 %offmap_fork_threads,{};\nmov.u32 %offmap_caller,{at};\n",
            arguments[1], arguments[2]
        );
        if at != forks[0] {
            texts[at] += &format!("bra $offmap_fork;\n$offmap_back{at}:\n");
            call += &format!(
                "setp.eq.u32 %offmap_is_caller,%offmap_caller,{at};\n\
                 @%offmap_is_caller bra $offmap_back{at};\n"
            );
        }
    }
    texts[forks[0]] += &call;
    let declarations = format!(
        ".reg .u64 {DATA};\n.reg .u32 %offmap_fork_threads,%offmap_caller;\n.reg .pred %offmap_is_caller;\n"
    );
    texts[0].insert_str(0, &declarations);
}

fn inline(body: &str, data: &str) -> String {
    let function = Function::parse(body);
    let new_name = |name: &str| (function.types.contains_key(name)).then(|| format!("{name}_body"));
    let mut text = String::new();
    for (line, kind) in function.lines.iter().zip(&function.kinds) {
        text += &match (kind, &line.operands[..]) {
            (Kind::Return, _) => {
                rename(line.text, new_name).replace("ret", &format!("bra {JOINED}"))
            }
            (Kind::Instruction, ["%ar0", "[%in_ar0]"]) => format!("mov.u64 {ARGUMENT},{data};\n"),
            _ => rename(line.text, new_name),
        };
    }
    text + JOINED + ":\n"
}
