//! Reads every atomic operation as an update that combines a term with memory and returns nothing.
//!
//! GCC writes one in three ways: as an `atom`, as a compare-and-swap loop, or, for the several
//! variables of a reduction, as plain code under a lock. Whatever returns a value could be a lock or
//! a ticket, and 32 times as many threads would contend for it, so it is refused.

use std::collections::HashSet;

use super::frames::Frames;
use crate::lanes::refusal::{Refusal, require};
use crate::retry::{Retries, Term};
use crate::syntax::{Function, Kind, Line, address};

pub const LOCK: &str = "GOMP_atomic_start";
pub const UNLOCK: &str = "GOMP_atomic_end";

pub struct Update<'a> {
    /// The atomic or the store that it takes the place of.
    pub at: usize,
    pub address: &'a str,
    pub term: Term<'a>,
    /// The statements of a compare-and-swap loop. Otherwise it is empty.
    pub retry: HashSet<usize>,
}

pub fn find<'a>(
    function: &'a Function<'a>,
    frames: &Frames<'a>,
) -> Result<Vec<Update<'a>>, Refusal> {
    let (mut updates, mut retries, mut locked_at) = (Vec::new(), None, None);
    for (at, line) in function.lines.iter().enumerate() {
        let callee = function.call(at).map(|call| call.callee);
        if let Some(lock) = locked_at {
            let is_straight = matches!(function.kinds[at], Kind::Comment | Kind::Instruction);
            let is_plain = is_straight && line.guard.is_none() && line.verb() != "atom";
            require(is_plain || callee == Some(UNLOCK), Refusal::AtomicUpdate)?;
            if line.verb() == "st" && frames.place(line.operands[0]).is_none() {
                updates.push(under_lock(function, lock, at).ok_or(Refusal::AtomicUpdate)?);
            }
            locked_at = locked_at.filter(|_| is_plain);
        } else if callee == Some(LOCK) {
            locked_at = Some(at);
        } else if line.verb() == "atom" {
            let retries = retries.get_or_insert_with(|| Retries::new(&function.lines));
            updates.push(atomic(function, retries, at).ok_or(Refusal::AtomicUpdate)?);
        }
    }
    Ok(updates)
}

fn atomic<'a>(function: &Function<'a>, retries: &Retries<'a>, at: usize) -> Option<Update<'a>> {
    let line = &function.lines[at];
    // GCC guards an atomic only to choose one lane, with a register that no instruction writes.
    let is_certain = (line.guard).is_none_or(|guard| function.writers(guard.register).is_empty());
    let operation = line.opcode.strip_prefix("atom.")?;
    let (term, retry) = match (operation.trim_start_matches("global."), &line.operands[..]) {
        ("cas.b32" | "cas.b64", [_, _, _, _]) => retries.term(at)?,
        (opcode, &[result, _, operand]) if function.readers(result).is_empty() => {
            let term = Term::of(&Line::opaque("", opcode), operand)?;
            (term, HashSet::new())
        }
        _ => return None,
    };
    let update = Update {
        at,
        address: line.operands[1],
        term,
        retry,
    };
    (is_certain && address(update.address).is_some()).then_some(update)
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
            address: place,
            term,
            retry: HashSet::new(),
        }
    })
}
