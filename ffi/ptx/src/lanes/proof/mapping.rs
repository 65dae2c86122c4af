//! Chooses what a lane stands for, so that every limit that a region sets is kept.

use std::ops::Range;

use super::frames::Frames;
use super::statements::{copied_bytes, is_simt};
use crate::lanes::outline::NEXT_TEAM;
use crate::syntax::{Access, Graph, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    /// Each iteration is a team of one thread, on one lane. OpenMP allows it without `num_teams`.
    Iterations,
    /// Each of the teams that `num_teams` asks for is one lane. The region has no `parallel`.
    Teams,
    /// Each thread of those teams is one lane, which also runs a copy of its team's own code.
    Threads,
    /// Each team is a warp or a block. Its first lane runs the team's own code, with a frame in
    /// shared memory, and all its lanes run the threads between two barriers.
    Leaders,
}

/// Whether every thread may run its team's own code for itself, at any time and on a frame of its
/// own. `is_replaced` tells the statements that the edit leaves out.
pub fn can_copy_team<'a>(
    graph: &Graph<'_, 'a>,
    frames: &Frames<'a>,
    body: &Range<usize>,
    is_replaced: impl Fn(usize) -> bool,
) -> bool {
    let function = graph.function;
    let team_calls = function.calls_of(NEXT_TEAM);
    let follows: Vec<_> = (team_calls.iter().map(|&at| graph.after(at, |_| false))).collect();
    // What a team reads before its threads start, one of them may have changed before a copy runs.
    let reads_data = |at: usize| {
        let is_read = match function.lines[at].verb() {
            "ld" => memory_operand(graph, at).is_some_and(|place| frames.place(place).is_none()),
            _ => function.call(at).is_some(),
        };
        is_read && follows.iter().any(|follows| follows[at])
    };
    let is_fit = |at: usize| match function.kinds[at] {
        _ if is_simt(function, at) => false,
        _ if body.contains(&at) => !writes_team_frame(graph, frames, body, at),
        Kind::Frame(_) => !frames.has_escaped(at),
        _ => !has_effect(graph, frames, at) && !reads_data(at),
    };
    (0..function.len()).all(|at| is_replaced(at) || is_fit(at))
}

fn writes_team_frame<'a>(
    graph: &Graph<'_, 'a>,
    frames: &Frames<'a>,
    body: &Range<usize>,
    at: usize,
) -> bool {
    let place = memory_operand(graph, at).and_then(|operand| frames.place(operand));
    graph.function.lines[at].verb() != "ld" && place.is_some_and(|p| !body.contains(&p.frame))
}

/// The address that a statement loads from, stores to or updates, unless the program cannot change
/// what is there: a parameter, a constant, or the table of the region's variables.
pub fn memory_operand<'a>(graph: &Graph<'_, 'a>, at: usize) -> Option<&'a str> {
    let line = &graph.function.lines[at];
    let is_table = |access: Access| graph.origin(access.base, at) == Some("%ar0");
    match line.verb() {
        _ if !matches!(graph.function.kinds[at], Kind::Instruction) => None,
        _ if line.opcode.contains(".param.") || line.opcode.contains(".const.") => None,
        "ld" if Access::of(line).is_some_and(is_table) => None,
        "ld" | "atom" => line.operands.get(1).copied(),
        "st" => line.operands.first().copied(),
        _ => None,
    }
}

/// Whether a statement may change anything but a frame.
pub fn has_effect<'a>(graph: &Graph<'_, 'a>, frames: &Frames<'a>, at: usize) -> bool {
    let line = &graph.function.lines[at];
    match line.verb() {
        _ if copied_bytes(graph, at).is_some() => frames.pointee(line.operands[0]).is_none(),
        "st" | "atom" => memory_operand(graph, at).is_some_and(|to| frames.place(to).is_none()),
        _ => graph.function.call(at).is_some(),
    }
}
