//! What uploads have put in device memory, so that a launch can see its kernel's arguments.
//!
//! GCC's kernels take the address of an array in device memory. The upload that fills the array may
//! be on any stream, and may not have run when the kernel is launched. So the first words of each
//! upload are kept by address, from its submission until something else is written there. What a
//! kernel writes is not seen.

use std::collections::BTreeMap;
use std::ops::Range;

/// How much of an upload is kept.
pub const KEPT_BYTES: usize = 4096;

const WORD: usize = size_of::<usize>();

/// No two of the ranges overlap.
#[derive(Default)]
pub struct Uploads(BTreeMap<usize, Vec<usize>>);

/// The start of a kernel's argument block.
pub struct Arguments<'a> {
    /// How many bytes of the block are known.
    pub bytes: usize,
    /// The array at its head.
    pub words: &'a [usize],
}

impl Uploads {
    /// Notes `bytes` at `start`, where [`Uploads::forget`] has just made room.
    pub fn remember(&mut self, start: usize, bytes: &[u8]) {
        let words = bytes.as_chunks().0.iter();
        let words = words.map(|&word| usize::from_ne_bytes(word));
        self.0.insert(start, words.collect());
    }

    /// Notes that `range` is overwritten or freed.
    pub fn forget(&mut self, range: Range<usize>) {
        if let Some((start, words)) = self.0.range_mut(..range.start).next_back() {
            words.truncate((range.start - start) / WORD);
        }
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
    }

    /// The block that was uploaded to `start`.
    ///
    /// libgomp sends the array together with the small variables that follow it, and leaves stale
    /// bytes in the gaps between those. So the array ends where the first of them begins.
    pub fn arguments(&self, start: usize) -> Option<Arguments<'_>> {
        let all = self.0.get(&start)?;
        let (mut count, mut end) = (0, all.len());
        while count < end {
            if let Some(offset) = all[count].checked_sub(start) {
                end = end.min(offset / WORD);
            }
            count += 1;
        }
        Some(Arguments {
            bytes: all.len() * WORD,
            words: &all[..count],
        })
    }
}
