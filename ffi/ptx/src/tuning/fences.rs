//! Narrows the fences inside the barriers of GCC's OpenMP runtime.
//!
//! GCC gives every atomic a fence against the whole system, which takes about a microsecond. GCC
//! 12's barrier runs some fifty of them one after another, and every parallel region ends in one.
//! Yet a barrier's state belongs to one team, which is one CUDA block, so a fence of the block
//! orders it just as well.
//!
//! A barrier is also a flush of the program's own accesses. For that, each thread keeps the first
//! fence of its arrival. None of the program's code runs from there until it leaves, except tasks,
//! which have fences of their own.

use crate::syntax::{DEFINITION, edit_functions};

const SYSTEM: &str = "membar.sys;";
const BLOCK: &str = "membar.cta;";

/// Each of these arrives, and then calls or inlines one of [`WAITS`].
const ARRIVALS: [&str; 5] = [
    "gomp_barrier_wait",
    "gomp_barrier_wait_last",
    "gomp_team_barrier_wait",
    "gomp_team_barrier_wait_cancel",
    "gomp_team_barrier_wait_final",
];
/// Their other callers inline the arrival, whose fences stay as they are.
const WAITS: [&str; 3] = [
    "gomp_team_barrier_wait_end",
    "gomp_team_barrier_wait_cancel_end",
    "gomp_barrier_wait_end",
];

/// `None` unless `text` is the object that holds the barriers.
pub fn narrow(text: &str) -> Option<String> {
    if !text.contains(&format!("{DEFINITION}{}\n", WAITS[0])) {
        return None;
    }
    edit_functions(text, |name, function| {
        let kept = match name {
            _ if WAITS.contains(&name) => 0,
            _ if ARRIVALS.contains(&name) => first_fence_ends(function)?,
            _ => return None,
        };
        Some([&function[..kept], &function[kept..].replace(SYSTEM, BLOCK)].concat())
    })
}

/// Where the first fence ends, if every lane runs it and nothing can jump over it.
fn first_fence_ends(function: &str) -> Option<usize> {
    let (before, _) = function.split_once(SYSTEM)?;
    let is_certain =
        before.trim_end_matches([' ', '\t']).ends_with('\n') && !before.contains("bra");
    is_certain.then_some(before.len() + SYSTEM.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(functions: &[(&str, &str)]) -> String {
        let define = |(name, body): &(&str, &str)| {
            let body = body.replace("SYS", SYSTEM).replace("CTA", BLOCK);
            format!("// BEGIN GLOBAL{DEFINITION}{name}\n{{\n{body}\n}}\n")
        };
        functions.iter().map(define).collect()
    }

    #[test]
    fn an_arrival_keeps_one_fence_and_a_wait_keeps_none() {
        let with = |arrival, wait| {
            object(&[
                ("gomp_team_barrier_wake", "SYS\nSYS"),
                ("gomp_team_barrier_wait", arrival),
                ("gomp_team_barrier_wait_end", wait),
            ])
        };
        let narrowed = narrow(&with("SYS\n@%r1 SYS\nSYS", "SYS\n@%r1 SYS"));
        assert_eq!(narrowed, Some(with("SYS\n@%r1 CTA\nCTA", "CTA\n@%r1 CTA")));
        for doubtful in ["@%r1 SYS\nSYS", "@%r1 bra $L1;\nSYS\n$L1:\nSYS"] {
            assert_eq!(narrow(&with(doubtful, "SYS")), Some(with(doubtful, "CTA")));
        }
    }

    #[test]
    fn other_objects_are_left_alone() {
        assert_eq!(narrow(&object(&[("gomp_barrier_wait", "SYS\nSYS")])), None);
    }
}
