//! What a kernel may do, judging by the functions that it can reach by name.

use std::collections::HashSet;

use super::own::own_text;
use crate::syntax::{Image, Line, names};

/// Parts of the names of functions that synchronise threads, and of those that allocate.
const SYNCHRONISING: [&str; 4] = ["atomic", "__sync_", "critical", "_lock"];
const ALLOCATING: [&str; 5] = ["alloc", "memalign", "strdup", "_Znw", "_Zna"];

/// Each errs towards true.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// It has atomic operations, locks or reductions.
    pub uses_atomics: bool,
    /// It calls `malloc` or the like.
    pub allocates: bool,
}

/// The facts of each of the named kernels of an image.
pub fn facts(objects: &[&[u8]], kernels: &[&str]) -> Vec<Facts> {
    let texts: Vec<_> = objects.iter().copied().filter_map(own_text).collect();
    let image = Image::parse(&texts);
    let of_kernel = |kernel: &&str| {
        let mut pending: Vec<_> = (0..texts.len())
            .filter_map(|i| image.resolve(i, kernel))
            .collect();
        let (mut facts, mut seen) = (Facts::default(), HashSet::new());
        while let Some(symbol) = pending.pop() {
            let text = image.definition(symbol).text;
            let is_atomic = |line| matches!(Line::parse(line).verb(), "atom" | "red");
            facts.uses_atomics |= text.lines().any(is_atomic);
            for (_, name) in names(text).filter(|(_, name)| !name.starts_with('%')) {
                let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
                match image.resolve(symbol.object, name) {
                    Some(used) => pending.extend(seen.insert(used).then_some(used)),
                    None => {
                        facts.uses_atomics |= has(&SYNCHRONISING);
                        facts.allocates |= has(&ALLOCATING);
                    }
                }
            }
        }
        facts
    };
    kernels.iter().map(of_kernel).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_has_the_facts_of_what_it_calls_and_of_nothing_else() {
        let function =
            |name: &str, body: &str| format!(".func {name}\n{{\n{{\n}}\n{body}\nret;\n}}\n");
        let text = [
            function("reallocate", "st.u32 [%r1],0;"),
            function("f$_omp_fn$0", "call reallocate;"),
            ".extern .func malloc;\n".into(),
            function("f$_omp_fn$1", "mov.u64 %r1,inner;"),
            function("inner", "@ %r2 atom.add.u32 %r3,[%r1],1;\ncall inner;"),
            function(
                "f$_omp_fn$2",
                "call (%value_in),__nvptx_malloc,(%out_arg1);",
            ),
        ];
        let kernels = ["f$_omp_fn$0", "f$_omp_fn$1", "f$_omp_fn$2"];
        let found = facts(&[text.concat().as_bytes()], &kernels);
        let found: Vec<_> = found
            .iter()
            .map(|f| (f.uses_atomics, f.allocates))
            .collect();
        assert_eq!(found, [(false, false), (true, false), (false, true)]);
    }
}
