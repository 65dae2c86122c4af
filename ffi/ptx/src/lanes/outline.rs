//! Joins the two functions that GCC outlines from a combined construct into one.
//!
//! A kernel `k` has the runtime call `k$impl` on the first thread of each team. That passes a second
//! function, the body, to `GOMP_parallel`. Here the body's statements are put after that call, with
//! their registers renamed, so that one graph shows all that a region does.

use super::refusal::{Refusal, require};
use crate::syntax::{Function, Graph, Item, Kind, Object, rename};

pub const PARALLEL: &str = "GOMP_parallel";
/// The label that follows the body.
pub const JOINED: &str = "$offmap_joined";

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
        let (mut sources, mut text) = (vec![team], String::from("{\n"));
        let forks = function.calls_of(PARALLEL);
        require(forks.len() < 2, Refusal::InnerParallel)?;
        for (at, line) in function.lines.iter().enumerate() {
            text += line.text;
            if forks.contains(&at) {
                let (name, data) = body_and_data(&function, at).ok_or(Refusal::UnknownShape)?;
                let body = definition(name)?;
                sources.push(body);
                text += &inline(body.text, data);
            }
        }
        text += "}\n";
        Ok(Self { sources, text })
    }
}

fn body_and_data<'a>(function: &Function<'a>, fork: usize) -> Option<(&'a str, &'a str)> {
    let [body, data, _, _] = function.call(fork)?.arguments[..] else {
        return None;
    };
    Some((Graph::new(function)?.constant(body, fork)?, data))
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
            (Kind::Instruction, [to, "[%in_ar0]"]) => format!("mov.u64 {to}_body,{data};\n"),
            _ => rename(line.text, new_name),
        };
    }
    text + JOINED + ":\n"
}
