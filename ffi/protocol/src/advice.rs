//! Finds the lines of a profile that are worth changing, and says how.
//!
//! Each pattern must repeat before it is pointed out, since a program may have good reason to do
//! any of these things a few times.

use crate::place::Place;
use crate::profile::{Line, Operation};
use crate::units::Bytes;

const REPEATS: u64 = 5;
/// Downloads that hold back other queues cost more each, so fewer are enough.
const SERIALISING_REPEATS: u64 = 3;
/// Downloads that average less than this are taken for scalars.
const SCALAR_BYTES: u64 = 256;

/// A line, what it does, and the change that would help.
pub(crate) struct Advice<'a> {
    pub place: &'a Place,
    pub problem: String,
    pub change: &'static str,
}

/// The advice for `lines`, in their order.
pub(crate) fn advise(lines: &[Line]) -> impl Iterator<Item = Advice<'_>> {
    lines.iter().filter_map(|line| {
        let (problem, change) = match line.operation {
            Operation::Upload if line.unchanged >= REPEATS => unchanged(line),
            Operation::Map if line.remapped >= REPEATS => remapped(line),
            Operation::Download if line.serialising >= SERIALISING_REPEATS => serialising(line),
            _ => return None,
        };
        Some(Advice {
            place: &line.place,
            problem,
            change,
        })
    })
}

fn unchanged(line: &Line) -> (String, &'static str) {
    let (times, bytes) = (line.unchanged, Bytes(line.unchanged_bytes));
    (
        format!("uploads unchanged bytes again: about {times} times, {bytes} in all"),
        "upload them once, with a data region or enter data outside the loop, and update them \
         only after the host has changed them",
    )
}

fn remapped(line: &Line) -> (String, &'static str) {
    (
        format!("maps afresh in a loop: {} times", line.remapped),
        "keep the arrays on the device, with a data region or enter data outside the loop",
    )
}

fn serialising(line: &Line) -> (String, &'static str) {
    let problem = format!(
        "serialises the queues: {} downloads to pageable memory waited for their queue before \
         another could start",
        line.serialising
    );
    let change = match line.bytes / line.count.max(1) {
        ..SCALAR_BYTES => {
            "make read-only scalars firstprivate, and keep small results on the device until all \
             the queues have their work"
        }
        _ => {
            "run with --async-downloads on, or pin the arrays, or download after all the queues \
             have their work"
        }
    };
    (problem, change)
}
