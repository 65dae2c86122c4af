//! Writes what is particular to a kernel whose teams each have a leading lane.
//!
//! The kernel is one loop. In each turn the leader runs its team's own code up to the next `parallel`
//! region, and then all the team's lanes run that region's threads.

use super::function::Edit;
use super::share::{answer, choose};
use super::updates;
use crate::lanes::outline::JOINED;
use crate::lanes::proof::{Parallel, Proof};
use crate::syntax::Kind;

pub const START: &str = include_str!("leaders_start.ptx");
const PLAN: &str = include_str!("leaders_plan.ptx");
const FORK: &str = include_str!("leaders_fork.ptx");
const JOIN: &str = include_str!("leaders_join.ptx");

/// What takes the place of a return: the leader tells the others that no threads are to run.
pub const RETURN: &str = "bra $offmap_dismiss";

/// What shares `%offmap_items` teams among the warps or the blocks.
pub fn plan(parallel: &Parallel) -> String {
    // A team that runs no more threads than a warp has lanes has no use for a block.
    let warps_per_block = parallel.threads.division.as_ref().map_or("0", |_| "8");
    PLAN.replace("WARPS", warps_per_block)
}

pub fn threads(edit: &mut Edit, proof: &Proof, parallel: &Parallel) {
    let (function, share, body) = (edit.function, &parallel.threads, &parallel.statements);
    let arguments = &function.lines[body.start].operands;
    // With a chunk, the program may be using the threads' numbers. It gets as many as under GCC.
    let (unlimited, largest) = share
        .division
        .as_ref()
        .map_or(("8", "32"), |_| ("-1", "-1"));
    edit.texts[body.start] = FORK
        .replace("UNLIMITED", unlimited)
        .replace("LARGEST", largest)
        .replace("JOINED", JOINED)
        .replace("NUM_THREADS", arguments[2])
        .replace("DATA", arguments[1]);
    if let Some(at) = parallel.data {
        edit.texts[at] = format!("mov.u64 {},%offmap_data;\n", function.lines[at].operands[0]);
    }
    let joined = updates::waiting(proof, true).map(updates::gather_warp);
    edit.texts[body.end] += &JOIN.replace("GATHER", &joined.collect::<String>());

    let Some(division) = &share.division else {
        return answer(edit, share, ["%offmap_threads", "%offmap_thread"]);
    };
    // Mostly each thread has one iteration, and then the slow division is not needed.
    for (at, result) in [(division.quotient, 1), (division.remainder, 0)] {
        let (line, data_type) = (&function.lines[at], division.data_type);
        let (to, left, right) = (line.operands[0], line.operands[1], line.operands[2]);
        edit.texts[at] = format!(
            "setp.eq.{data_type} %offmap_test,{left},{right};\n@!%offmap_test {}\
             @%offmap_test mov.{data_type} {to},{result};\n",
            line.text
        );
    }
    let mut choice = String::from("max.u64 %offmap_threads,%offmap_iterations,%offmap_step;\n");
    if proof.simd.is_none() {
        choice += "min.u64 %offmap_threads,%offmap_threads,%offmap_most;\n";
    }
    choose(
        edit,
        share,
        division,
        &choice,
        ["%offmap_threads", "%offmap_thread"],
    );
}

/// Puts the team's frame in shared memory, where its threads can reach it. Each warp has room for one.
pub fn share_frame(edit: &mut Edit, proof: &Proof, parallel: &Parallel) {
    let (function, frames) = (edit.function, &proof.statements.frames);
    for (at, kind) in function.kinds.iter().enumerate() {
        if let Kind::Frame(frame) = kind
            && !parallel.statements.contains(&at)
            && frames.has_escaped(at)
        {
            let (alignment, pointer) = (frame.alignment, frame.pointer);
            let bytes = frame.bytes.max(1).next_multiple_of(alignment);
            edit.texts[at] = format!(
                ".shared .align {alignment} .b8 %offmap_frames[{}];\n\
                 cvta.shared.u64 {pointer},%offmap_frames;\n\
                 mad.wide.u32 {pointer},%offmap_warp,{bytes},{pointer};\n{}",
                8 * bytes,
                super::frames::stack(frame, at)
            );
        }
    }
}
