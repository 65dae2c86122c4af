//! Reads atomic operations as updates that combine a term with memory and return nothing.
//!
//! GCC writes one in three ways: as an `atom`, as a compare-and-swap loop, or, for the several
//! variables of a reduction, as plain code under a lock. Two kinds that return a value are kept as
//! they are: an addition, and the swap of a logical reduction. Any other swap could be a lock, or
//! fail 32 times as often with 32 times as many threads, so it is refused.

use std::collections::HashSet;

use super::frames::Frames;
use super::share::dependents;
use crate::lanes::refusal::{Refusal, require};
use crate::retry::{Retries, Term};
use crate::syntax::{Function, Kind, Line, address, registers};

pub const LOCK: &str = "GOMP_atomic_start";
pub const UNLOCK: &str = "GOMP_atomic_end";

pub struct Update<'a> {
    /// The atomic or the store that it takes the place of.
    pub at: usize,
    /// Under a lock, the load of the old value, which then has no use.
    pub load: Option<usize>,
    pub address: &'a str,
    pub term: Term<'a>,
    /// The statements of a compare-and-swap loop. Otherwise it is empty.
    pub retry: HashSet<usize>,
}

/// The updates, and the atomics that are kept.
pub fn find<'a>(
    function: &'a Function<'a>,
    frames: &Frames<'a>,
) -> Result<(Vec<Update<'a>>, Vec<usize>), Refusal> {
    let (mut updates, mut captures) = (Vec::new(), Vec::new());
    let (mut retries, mut locked_at, mut locked_loads) = (None, None, Vec::new());
    for (at, line) in function.lines.iter().enumerate() {
        let callee = function.call(at).map(|call| call.callee);
        if let Some(lock) = locked_at {
            let is_straight = matches!(function.kinds[at], Kind::Comment | Kind::Instruction);
            let is_plain = is_straight && line.guard.is_none() && line.verb() != "atom";
            require(is_plain || callee == Some(UNLOCK), Refusal::AtomicUpdate)?;
            if line.verb() == "st" && frames.place(line.operands[0]).is_none() {
                updates.push(under_lock(function, lock, at).ok_or(Refusal::AtomicUpdate)?);
            } else if line.verb() == "ld" && frames.place(line.operands[1]).is_none() {
                locked_loads.push(at);
            }
            locked_at = locked_at.filter(|_| is_plain);
        } else if callee == Some(LOCK) {
            locked_at = Some(at);
        } else if line.verb() == "atom" {
            // GCC guards an atomic only to choose one lane, with a register that nothing writes.
            let is_certain = (line.guard).is_none_or(|g| function.writers(g.register).is_empty());
            let has_address = line.operands.get(1).copied().and_then(address).is_some();
            require(is_certain && has_address, Refusal::AtomicUpdate)?;
            let retries = retries.get_or_insert_with(|| Retries::new(&function.lines));
            match atomic(function, retries, at) {
                Some(update) => updates.push(update),
                None if is_kept(function, line) => captures.push(at),
                None => return Err(Refusal::AtomicUpdate),
            }
        }
    }
    // The lock goes, so nothing may be read under it that another thread could be changing.
    let is_harmless = |&at: &usize| {
        updates.iter().any(|update| update.load == Some(at))
            || is_only_address(function, function.lines[at].operands[0])
    };
    require(locked_loads.iter().all(is_harmless), Refusal::AtomicUpdate)?;
    Ok((updates, captures))
}

/// Whether what `register` holds is used for nothing but to address memory.
fn is_only_address<'a>(function: &Function<'a>, register: &'a str) -> bool {
    let (mut seen, mut stack) = (HashSet::from([register]), vec![register]);
    while let Some(register) = stack.pop() {
        for line in function
            .readers(register)
            .iter()
            .map(|&at| &function.lines[at])
        {
            match (line.verb(), &line.operands[..]) {
                ("ld", _) => {}
                ("st", &[_, value]) if !registers(value).any(|name| name == register) => {}
                ("mov" | "add", &[to, ..]) if line.data_type() == "u64" => {
                    stack.extend(seen.insert(to).then_some(to));
                }
                _ => return false,
            }
        }
    }
    true
}

/// Whether an atomic is an addition, or a swap in a loop that asks only if the old value is zero.
fn is_kept<'a>(function: &Function<'a>, line: &Line<'a>) -> bool {
    match (&line.opcode.replace(".global", "")[..], &line.operands[..]) {
        ("atom.add.u32" | "atom.add.u64", [_, _, _]) => true,
        ("atom.cas.b32", &[seen, _, expected, _]) => {
            let values = dependents(function, &[seen]);
            let readers = values.iter().flat_map(|value| function.readers(value));
            let mut readers = readers.map(|&at| &function.lines[at]);
            let logical = [
                "and", "atom", "bra", "cvt", "mov", "or", "selp", "setp", "shfl",
            ];
            let is_logical = |line: &Line| logical.contains(&line.verb());
            let tests = |line: &Line| {
                matches!(
                    (line.verb(), line.operands.last()),
                    ("setp", Some(&"0")) | ("and", Some(&"1"))
                )
            };
            values.contains(expected) && readers.clone().all(is_logical) && readers.any(tests)
        }
        _ => false,
    }
}

fn atomic<'a>(function: &Function<'a>, retries: &Retries<'a>, at: usize) -> Option<Update<'a>> {
    let line = &function.lines[at];
    let operation = line.opcode.strip_prefix("atom.")?;
    let (term, retry) = match (operation.trim_start_matches("global."), &line.operands[..]) {
        ("cas.b32" | "cas.b64", [_, _, _, _]) => retries.term(at)?,
        (opcode, &[result, _, operand]) if function.readers(result).is_empty() => {
            let term = Term::of(&Line::opaque("", opcode), operand)?;
            (term, HashSet::new())
        }
        _ => return None,
    };
    Some(Update {
        at,
        load: None,
        address: line.operands[1],
        term,
        retry,
    })
}

/// The store at `store`, if it writes back what was loaded there since `lock`, combined with a term.
fn under_lock<'a>(function: &Function<'a>, lock: usize, store: usize) -> Option<Update<'a>> {
    let [place, new] = function.lines[store].operands[..] else {
        return None;
    };
    // The statement under the lock that gives a register its value, for one reader alone.
    let source = |register| match (function.writers(register), function.readers(register)) {
        (&[writer], &[reader]) if lock < writer && writer < reader => Some(writer),
        _ => None,
    };
    let combination = &function.lines[source(new)?];
    let [_, left, right] = combination.operands[..] else {
        return None;
    };
    let load_of = |register| {
        let at = source(register)?;
        let line = &function.lines[at];
        let is_same_width = line.data_type()[1..] == combination.data_type()[1..];
        (line.verb() == "ld" && line.operands[1] == place && is_same_width).then_some(at)
    };
    let (load, operand) = match (load_of(left), load_of(right)) {
        (Some(load), None) => (load, right),
        (None, Some(load)) if combination.verb() != "sub" => (load, left),
        _ => return None,
    };
    let is_kept = |register, from| {
        let mut writers = function.writers(register).iter();
        !writers.any(|writer| (from..store).contains(writer))
    };
    let term = Term::of(combination, operand)?;
    let is_whole = function.lines[store].data_type()[1..] == term.data_type[1..];
    (is_whole && is_kept(address(place)?.0, load) && is_kept(operand, source(new)?)).then(|| {
        Update {
            at: store,
            load: Some(load),
            address: place,
            term,
            retry: HashSet::new(),
        }
    })
}
