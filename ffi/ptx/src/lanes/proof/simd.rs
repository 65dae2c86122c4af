//! Shows that a `simd` loop is the worksharing loop itself, as in `parallel for simd`.
//!
//! GCC gives lane `l` the iterations `l`, `l + 32` and so on of its thread's share. When a share is
//! one iteration, the first lane has it and the others have none. So a lane that takes itself for the
//! first, and for whom the others add nothing to a vote or a reduction, does all of the thread's work.

use std::collections::BTreeMap;

use super::share::Division;
use crate::retry::Term;
use crate::syntax::{Function, Graph, Kind};

/// The loop's bounds are no further from the share than this many instructions.
const DEEPEST: usize = 16;

pub struct Simd<'a> {
    /// The statement that enters the loop's SIMT region.
    pub entry: usize,
    /// The statement that reads the lane's number.
    pub lane: usize,
    /// Those that combine another lane's result with an operand, and that operand.
    pub combinations: Vec<(usize, &'a str)>,
}

/// The factor of each value in a sum. A value is named by the statements that may have made it, and
/// one has no such statement.
type Sum = BTreeMap<Vec<usize>, i64>;

/// `None` unless there is one `simd` loop, and a lane enters it only if its number is below the
/// size of the share.
pub fn find<'a>(graph: &Graph<'_, 'a>, share: &Division) -> Option<Simd<'a>> {
    let function = graph.function;
    let [lane] = function.readers("%laneid")[..] else {
        return None;
    };
    // GCC may read the lane's number once for several loops, of which only the first is looked at.
    let is_entry = |at: &usize| matches!(function.kinds[*at], Kind::SimtStack(Some(_)));
    let [entry] = (0..function.len()).filter(is_entry).collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_end_of_block = |at: &usize| matches!(function.kinds[*at], Kind::Branch | Kind::Label);
    let branch = (lane..function.len()).find(is_end_of_block)?;
    let [test] = graph.definitions(function.lines[branch].guard?.register, branch)[..] else {
        return None;
    };
    let ("setp", &[_, left, right]) = (
        function.lines[test].verb(),
        &function.lines[test].operands[..],
    ) else {
        return None;
    };
    let mut difference = Sum::new();
    add(graph, &mut difference, (left, test), 1, 0);
    add(graph, &mut difference, (right, test), -1, 0);
    difference.retain(|_, factor| *factor != 0);
    let step = difference.remove(&vec![lane])?;
    let (size, factor) = difference.pop_first()?;
    let is_bounded = difference.is_empty() && size.contains(&share.quotient) && factor == -step;
    let butterflies =
        (0..function.len()).filter(|&at| function.lines[at].opcode.contains(".bfly."));
    let combinations = butterflies.map(|at| combination(function, at));
    let combinations = combinations.collect::<Option<_>>().filter(|_| is_bounded)?;
    Some(Simd {
        entry,
        lane,
        combinations,
    })
}

/// Adds `factor` times the value that an operand has at a statement.
fn add(graph: &Graph, sum: &mut Sum, (operand, at): (&str, usize), factor: i64, depth: usize) {
    let mut add_value = |name, factor: i64| {
        let total: &mut i64 = sum.entry(name).or_default();
        *total = total.wrapping_add(factor);
    };
    if let Ok(number) = operand.parse() {
        return add_value(Vec::new(), factor.wrapping_mul(number));
    }
    let mut writers = graph.definitions(operand, at);
    if writers.is_empty() {
        writers.push(at);
    }
    let (writer, line) = (writers[0], &graph.function.lines[writers[0]]);
    let is_known = writers.len() == 1 && writer != at && line.guard.is_none() && depth < DEEPEST;
    let literal = line
        .operands
        .get(2)
        .and_then(|text| text.parse::<i64>().ok());
    let factors: &[i64] = match (line.opcode.rsplit_once('.').unwrap_or_default().0, literal) {
        _ if !is_known || line.data_type().starts_with('f') => return add_value(writers, factor),
        ("mov" | "cvt.s64" | "cvt.u64", _) => &[1],
        ("neg", _) => &[-1],
        ("add", _) => &[1, 1],
        ("vadd.u32.u32.u32", _) if line.data_type() == "add" => &[1, 1, 1],
        ("sub", _) => &[1, -1],
        ("mul.lo" | "mul.wide", Some(times)) => &[times],
        ("mad.lo" | "mad.wide", Some(times)) => &[times, 0, 1],
        ("shl", Some(bits @ 0..32)) => &[1 << bits],
        _ => return add_value(writers, factor),
    };
    for (source, times) in line.operands[1..].iter().zip(factors) {
        add(
            graph,
            sum,
            (source, writer),
            factor.wrapping_mul(*times),
            depth + 1,
        );
    }
}

/// The one statement that uses what the shuffle at `shuffle` fetches, and its other operand.
fn combination<'a>(function: &Function<'a>, shuffle: usize) -> Option<(usize, &'a str)> {
    let mut fetched = *function.lines[shuffle].operands.first()?;
    let mut from = shuffle;
    loop {
        let is_later = |at: &&usize| **at > from;
        let next_writer = function.writers(fetched).iter().find(is_later);
        let readers = function.readers(fetched).iter().filter(is_later);
        let [&at] = readers
            .filter(|&at| next_writer.is_none_or(|w| at <= w))
            .collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let line = &function.lines[at];
        match line.operands[..] {
            [to, _] if line.verb() == "mov" => (fetched, from) = (to, at),
            [_, left, right] if !Term::of(line, fetched)?.is_subtracted => {
                return Some((at, if left == fetched { right } else { left }));
            }
            _ => return None,
        }
    }
}
