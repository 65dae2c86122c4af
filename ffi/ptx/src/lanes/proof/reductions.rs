//! Finds the updates that may wait, so that a lane can combine many before it makes one.
//!
//! They are those that come after every loop, as the ends of reductions do. Nothing orders another
//! thread after such an update until its team or its `parallel` region ends. Its own thread may still
//! use the same memory, so every later access is listed, for the edit to compare addresses.

use super::mapping::memory_operand;
use super::statements::Statements;
use super::updates::{LOCK, UNLOCK, Update};
use crate::syntax::Graph;

pub struct Reduction<'a> {
    /// The statement of the update.
    pub at: usize,
    /// Whether it may wait only until its threads are joined, and not until the kernel ends.
    pub ends_at_join: bool,
    /// The later statements that may use its memory, each with its address.
    pub accesses: Vec<(usize, &'a str)>,
}

/// The accesses that follow `update` up to `end`. `None` if it may not wait, because its memory is
/// private or because a call or a statement for which `is_loop` holds follows it.
pub fn accesses_after<'a>(
    graph: &Graph<'_, 'a>,
    statements: &Statements<'a>,
    (update, end): (&Update<'a>, usize),
    is_loop: impl Fn(usize) -> bool,
    is_replaced: impl Fn(usize) -> bool,
) -> Option<Vec<(usize, &'a str)>> {
    let (function, frames) = (graph.function, &statements.frames);
    let follows = graph.after(update.at, |at| at == end);
    let later = (0..function.len()).filter(|&at| follows[at] && !is_replaced(at));
    let is_call = |at| (function.call(at)).is_some_and(|c| !matches!(c.callee, LOCK | UNLOCK));
    if frames.place(update.address).is_some() || later.clone().any(|at| is_loop(at) || is_call(at))
    {
        return None;
    }
    let operation = |update: &Update<'a>| (update.term.operator, update.term.data_type);
    let cannot_tell = |at| {
        let mut others = statements.updates.iter();
        others.any(|other| {
            other.load == Some(at) || other.at == at && operation(other) == operation(update)
        })
    };
    let accesses = later.filter(|&at| !cannot_tell(at));
    let accesses = accesses.filter_map(|at| Some((at, memory_operand(graph, at)?)));
    Some(
        accesses
            .filter(|(_, operand)| frames.place(operand).is_none())
            .collect(),
    )
}
