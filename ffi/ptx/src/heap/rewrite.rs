//! Redirects an image's calls of the driver's `malloc` and `free` to `malloc.ptx` and `heap.ptx`.

use std::borrow::Cow;

use crate::syntax::is_in_name;
use crate::target::preamble_of;

const HEAP_SOURCE: &str = include_str!("heap.ptx");
const MALLOC_SOURCE: &str = include_str!("malloc.ptx");

/// What those put before the names that they define.
const PREFIX: &str = "__offmap_";

/// The driver's functions, with GCC's declarations of them less the white space.
const MALLOC: (&str, &str) = (
    "malloc",
    ".extern.func(.param.u64%value_out)malloc(.param.u64%in_ar0);",
);
const FREE: (&str, &str) = ("free", ".extern.funcfree(.param.u64%in_ar0);");

/// Only the objects of an OpenMP image declare this.
const SIMT_MODE: &str = ".extern .shared .u32 __nvptx_uni[32];";

/// How `heap.ptx` gives up a slot, and the lighter way that newer GPUs have.
const FENCE_AND_CLEAR: &str = "membar.gl;\n\tred.global";
const RELEASE: &str = "red.release.gpu.global";
const SM_70: &str = ".version 6.0\n.target sm_70\n";

/// The objects to link in place of `objects`, which are PTX texts that end in a NUL, on a GPU whose
/// compute capability starts with `compute_major`.
///
/// `None` means that the image is to be linked as it is: it has nothing to redirect, or does
/// something with the functions' names other than declare and call them.
pub fn link_in<'a>(objects: &[&'a [u8]], compute_major: u32) -> Option<Vec<Cow<'a, [u8]>>> {
    let mut linked = Vec::with_capacity(objects.len() + 2);
    let (mut preamble, mut needs_malloc) = (None, false);
    for &object in objects {
        let text = String::from_utf8_lossy(object);
        let (mut places, frees) = (uses(&text, MALLOC)?, uses(&text, FREE)?);
        // OpenACC's lanes have no mode in which they are sure to wait: see `malloc.ptx`.
        if !places.is_empty() && !text.contains(SIMT_MODE) {
            places.clear();
        }
        needs_malloc |= !places.is_empty();
        places.extend(frees);
        if places.is_empty() {
            linked.push(Cow::Borrowed(object));
            continue;
        }
        preamble = Some(preamble_of(&text)?);
        let mut text = text.into_owned();
        places.sort_unstable();
        for &at in places.iter().rev() {
            text.insert_str(at, PREFIX);
        }
        linked.push(Cow::Owned(text.into_bytes()));
    }
    let preamble = preamble?;
    let heap = match compute_major {
        7.. => format!("{SM_70}{}\0", HEAP_SOURCE.replace(FENCE_AND_CLEAR, RELEASE)),
        _ => format!("{preamble}{HEAP_SOURCE}\0"),
    };
    let malloc = needs_malloc.then(|| format!("{preamble}{MALLOC_SOURCE}\0"));
    linked.extend(
        [heap]
            .into_iter()
            .chain(malloc)
            .map(|text| text.into_bytes().into()),
    );
    Some(linked)
}

/// Where `text` names a function, or `None` if it does so in an unexpected way.
fn uses(text: &str, (name, declaration): (&str, &str)) -> Option<Vec<usize>> {
    let mut uses = Vec::new();
    for (at, _) in text.match_indices(name) {
        let (before, after) = (&text[..at], &text[at + name.len()..]);
        if before.ends_with(is_in_name) || after.starts_with(is_in_name) {
            continue;
        }
        let before = squeeze(before.rsplit('\n').next()?);
        let after = squeeze(after.lines().next().unwrap_or_default());
        if before.contains("//") || before.starts_with(".file") {
            continue;
        }
        if !is_call(&before, &after) && [&before, name, &after].concat() != declaration {
            return None;
        }
        uses.push(at);
    }
    Some(uses)
}

fn squeeze(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Whether a name between these two parts of a line is the function that the line calls.
fn is_call(before: &str, after: &str) -> bool {
    let opcode = match before.strip_suffix("),") {
        Some(with_result) => with_result.split('(').next().unwrap_or_default(),
        None => before,
    };
    opcode.trim_end_matches(".uni").ends_with("call") && after.starts_with(",(")
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOCATES: &str = "\
// BEGIN GLOBAL FUNCTION DECL: malloc
.extern .shared .u32 __nvptx_uni[32];
.file 2 \"newlib/malloc.c\"
.visible .func (.param .u64 %value_out) __nvptx_malloc (.param .u64 %in_ar0);
.extern .func (.param .u64 %value_out) NEW_malloc (.param .u64 %in_ar0);
@ %r34 call (%value_in),NEW_malloc,(%out_arg1);
call (%value_in),gomp_malloc,(%out_arg1);";
    const FREES: &str = "\
.extern .func NEW_free (.param .u64 %in_ar0);
\t@%r28 call NEW_free, (%out_arg1);
call free$1,(%free);";

    fn object(body: &str, prefix: &str) -> Vec<u8> {
        let body = body.replace("NEW_", prefix);
        format!("// PREAMBLE\n.version 7.3\n.target sm_52, debug\n{body}\n\0").into_bytes()
    }

    fn link(bodies: &[&str]) -> Option<Vec<Vec<u8>>> {
        let objects: Vec<_> = bodies.iter().map(|body| object(body, "")).collect();
        let objects: Vec<_> = objects.iter().map(Vec::as_slice).collect();
        Some(
            link_in(&objects, 5)?
                .into_iter()
                .map(Cow::into_owned)
                .collect(),
        )
    }

    #[test]
    fn only_declarations_and_calls_are_renamed() {
        let both = [FREES, ALLOCATES].join("\n");
        let bodies = ["ret;", ALLOCATES, FREES, &both];
        let mut expected = Vec::from(bodies.map(|body| object(body, PREFIX)));
        for source in [HEAP_SOURCE, MALLOC_SOURCE] {
            expected.push(format!(".version 7.3\n.target sm_52\n{source}\0").into_bytes());
        }
        assert_eq!(link(&bodies), Some(expected));
    }

    #[test]
    fn the_heap_defines_the_new_names() {
        for ((name, _), source) in [(MALLOC, MALLOC_SOURCE), (FREE, HEAP_SOURCE)] {
            let defines = |line: &str| {
                line.starts_with(".visible .func") && line.contains(&format!(" {PREFIX}{name} "))
            };
            assert!(source.lines().any(defines), "{name}");
        }
    }

    #[test]
    fn what_simt_lanes_run_reads_no_atomic() {
        let free = HEAP_SOURCE.split(".func __offmap_free").nth(1);
        for code in [free.unwrap_or("\tatom."), MALLOC_SOURCE] {
            assert!(!code.contains("\tatom.") && !code.contains(".volatile"));
        }
    }

    #[test]
    fn an_openacc_image_keeps_the_drivers_malloc_but_can_free_the_blocks_of_another() {
        let allocates = ALLOCATES.replace(SIMT_MODE, "");
        let linked = link(&[&allocates, FREES]).unwrap_or_default();
        assert_eq!(linked[..2], [object(&allocates, ""), object(FREES, PREFIX)]);
        assert_eq!(linked.len(), 3);
    }

    #[test]
    fn newer_gpus_free_with_a_release() {
        let frees = object(FREES, "");
        let linked = link_in(&[&frees], 9).unwrap_or_default();
        let heap = String::from_utf8_lossy(&linked[1]);
        assert!(heap.starts_with(SM_70) && heap.contains(RELEASE) && !heap.contains("membar"));
    }

    #[test]
    fn other_images_are_left_alone() {
        assert_eq!(link(&["ret;"]), None);
        for odd in [
            ".visible .func free (.param .u64 %in_ar0)",
            ".extern .func free (.param .u32 %in_ar0);",
            ".global .u64 table[1] = { malloc };",
            "mov.u64 %r1,malloc;",
            "call (%value_in),apply,(%out_arg1,free);",
        ] {
            assert_eq!(link(&[ALLOCATES, odd]), None, "{odd}");
        }
    }
}
