//! Writes the version of a function that one lane runs alone.

use std::collections::{BTreeSet, HashMap};

use super::{captures, frames, updates};
use crate::lanes::proof::{LOCK, Reduction, Statements, UNLOCK, Update};
use crate::syntax::{Function, Kind, Line, rename};

/// A function's statements, as the edit has left each so far.
pub struct Edit<'e, 'a> {
    pub function: &'e Function<'a>,
    pub texts: Vec<String>,
    /// The definitions of the functions that its updates call.
    pub combiners: BTreeSet<String>,
}

impl<'e, 'a> Edit<'e, 'a> {
    /// Changes what any function needs changed. `reductions` are the updates that may wait.
    pub fn new(
        function: &'e Function<'a>,
        statements: &Statements<'a>,
        reductions: &[Reduction],
    ) -> Self {
        let updates: HashMap<_, _> = statements.updates.iter().map(|u| (u.at, u)).collect();
        let mut edit = Self {
            function,
            texts: Vec::new(),
            combiners: BTreeSet::new(),
        };
        for at in 0..function.len() {
            let text = match updates.get(&at) {
                Some(update) => {
                    edit.update(update, statements, reductions.iter().find(|r| r.at == at))
                }
                None if statements.captures.contains(&at) => {
                    captures::edit(&function.lines[at], &statements.frames)
                }
                None => statement(function, statements, at),
            };
            edit.texts.push(text);
        }
        edit
    }

    fn update(
        &mut self,
        update: &Update<'a>,
        statements: &Statements<'a>,
        reduction: Option<&Reduction>,
    ) -> String {
        let (address, data_type) = (update.address, update.term.data_type);
        let steps = match frames::load_and_store(address, data_type, &statements.frames) {
            Some([load, store]) => {
                load + "OPERATION %offmap_new,%offmap_old,%offmap_term;\n" + &store
            }
            None => {
                self.combiners.insert(updates::combiner(update));
                reduction.map_or(updates::AT_ONCE.into(), |r| {
                    updates::accumulation(r.ends_at_join)
                })
            }
        };
        let (text, line) = (
            updates::with_operands(update, &steps),
            &self.function.lines[update.at],
        );
        match line.operands[..] {
            // The loop around a compare-and-swap stays, and is told that it succeeded.
            [seen, _, expected, _] => {
                format!("{text}mov.{} {seen},{expected};\n", line.data_type())
            }
            _ => text,
        }
    }

    /// The statements in braces.
    pub fn body(&self) -> String {
        // Later edits take a register of this name for the pointer of a soft stack, and check it.
        let new_name = |name: &str| (name == "%stack").then(|| "%offmap_arguments".into());
        let text = rename(&self.texts.concat(), new_name);
        format!("{{\n.reg .b32 %offmap_word;\n{text}}}\n")
    }
}

fn statement<'a>(function: &Function<'a>, statements: &Statements<'a>, at: usize) -> String {
    let line = &function.lines[at];
    let type_of = |register: &str| function.types.get(register).copied();
    match (&function.kinds[at], line.verb(), &line.operands[..]) {
        (Kind::Call(call), ..) if matches!(call.callee, LOCK | UNLOCK) => String::new(),
        (Kind::Frame(frame), ..) => frames::prologue(frame, at, &statements.frames),
        (Kind::Mode, ..) => chosen_lane(line.text),
        (Kind::Comment | Kind::FrameEnd | Kind::ModeSwitch, ..) | (_, "bar", _) => String::new(),
        // What is left gives the `simd` loop's private variables their place.
        (Kind::SimtStack(_), ..) => (line.text.split_inclusive('\n'))
            .filter(|line| !line.contains("%stack"))
            .collect(),
        (_, "shfl", [to, from, ..]) if to == from => String::new(),
        (_, "shfl", [to, from, ..]) => format!("mov.b32 {to},{from};\n"),
        (_, "vote", [to, flag, ..]) => format!("selp.b32 {to},1,0,{flag};\n"),
        _ => frames::access(line, &statements.frames, type_of).unwrap_or_else(|| line.text.into()),
    }
}

/// Sets the two flags of a [`Kind::Mode`]: this lane is the chosen one, and has no others to tell.
fn chosen_lane(prologue: &str) -> String {
    let flag = |line: Line| match line.operands[..] {
        [tells_others, _, "0"] => Some(format!("setp.ne.u32 {tells_others},0,0;\n")),
        [is_chosen, ..] => Some(format!("setp.eq.u32 {is_chosen},0,0;\n")),
        _ => None,
    };
    let tests = prologue
        .lines()
        .map(Line::parse)
        .filter(|line| line.verb() == "setp");
    tests.filter_map(flag).collect()
}
