//! The memory that kernels use for themselves: how large their stacks have to be, and the edits by
//! which they say that a stack or the heap has run out.
//!
//! This comes after all other edits, so that it sees their frames and their calls of `malloc`.

mod checks;
mod depth;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CStr;

use self::depth::Depth;
use crate::syntax::{Image, rename};
use crate::target::{has_tested_version, preamble_of};

/// The size of a soft stack under GCC's plugin.
pub const GCC_STACK_BYTES: u64 = 128 << 10;

/// The module global that takes the address of two words of page-locked host memory. A kernel sets
/// the first to the size of a stack that overflows, and the second to that of a request that `malloc`
/// refuses.
pub const ALARMS: &CStr = c"__offmap_alarms";

const ALARMS_SOURCE: &str = include_str!("alarms.ptx");

/// The size of each OpenMP thread's soft stack, for every kernel of an image.
///
/// Each size is a power of two, and each stack must be aligned to its size. The checks rely on that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackSizes {
    /// The kernels whose frames are known to fit.
    proved: HashMap<String, u64>,
    /// The size for all other kernels, which is at least as large. It is 0 for an OpenACC image.
    pub unproved: u64,
    needs_checks: bool,
}

impl StackSizes {
    /// Measures the kernels of `objects`. With `chosen`, they all get at least that many bytes, and no
    /// more than the next power of two.
    pub fn measure(objects: &[impl AsRef<[u8]>], chosen: Option<u64>) -> Self {
        let texts = texts(objects);
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        let has_soft_stacks = texts.iter().any(|text| text.contains("__nvptx_stacks"));
        let depths = match has_soft_stacks {
            true => depth::of_kernels(&Image::parse(&texts)),
            false => Vec::new(),
        };
        let is_tested = texts.iter().all(|text| has_tested_version(text));
        let rounded = |bytes: u64| bytes.min(1 << 40).next_power_of_two();
        let deepest = depths.iter().map(|(_, depth)| depth.bytes).max();
        let unproved = rounded(chosen.unwrap_or(deepest.unwrap_or(0).max(GCC_STACK_BYTES)));
        let unproved = if has_soft_stacks { unproved } else { 0 };
        let prove = |&(name, Depth { bytes, is_bounded }): &(&str, _)| {
            let size = chosen.map_or(rounded(bytes), |_| unproved);
            (is_tested && is_bounded && bytes <= size).then(|| (name.to_owned(), size))
        };
        let proved: HashMap<_, _> = depths.iter().filter_map(prove).collect();
        Self {
            needs_checks: is_tested && proved.len() < depths.len(),
            proved,
            unproved,
        }
    }

    /// The size for the kernel of this name.
    pub fn of(&self, kernel: &str) -> u64 {
        self.proved.get(kernel).copied().unwrap_or(self.unproved)
    }
}

fn texts(objects: &[impl AsRef<[u8]>]) -> Vec<Cow<'_, str>> {
    let objects = objects.iter().map(AsRef::as_ref);
    objects.map(String::from_utf8_lossy).collect()
}

/// Makes the kernels of `objects` raise the [`ALARMS`]: for a stack, unless `stacks` shows that none
/// can overflow, and for the heap if `watches_malloc`.
pub fn add_alarms(objects: &mut Vec<Cow<[u8]>>, stacks: &StackSizes, watches_malloc: bool) {
    let texts = texts(objects);
    let preamble = texts.first().and_then(|text| preamble_of(text));
    let Some(preamble) = preamble.filter(|_| texts.iter().all(|text| has_tested_version(text)))
    else {
        return;
    };
    let edit = |text: &Cow<str>| {
        let checked = (stacks.needs_checks).then(|| checks::add(text, stacks.unproved));
        let checked = checked.flatten();
        let watched = watches_malloc.then(|| watch_malloc(checked.as_deref().unwrap_or(text)));
        watched.flatten().or(checked)
    };
    let edited: Vec<_> = texts.iter().map(edit).collect();
    if edited.iter().any(Option::is_some) {
        for (object, text) in objects.iter_mut().zip(edited) {
            text.into_iter()
                .for_each(|text| *object = text.into_bytes().into());
        }
        objects.push(format!("{preamble}{ALARMS_SOURCE}\0").into_bytes().into());
    }
}

/// `text` with its calls of the driver's `malloc` sent through `alarms.ptx`, if it declares that.
fn watch_malloc(text: &str) -> Option<String> {
    let declares = |line: &str| line.starts_with(".extern .func") && line.contains(" malloc (");
    let new_name = |name: &str| (name == "malloc").then(|| "__offmap_watched_malloc".into());
    (text.contains(" malloc (") && text.lines().any(declares)).then(|| rename(text, new_name))
}

#[cfg(test)]
mod tests;
