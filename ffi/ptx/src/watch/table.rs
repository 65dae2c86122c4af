//! The memory in which instrumented kernels record their accesses.
//!
//! It starts with an entry of three words for each range to watch: its start, its size, and the
//! address of its bitmap. An entry of zeros ends the list, and the bitmaps follow. For each 32 bytes
//! of its range a bitmap has two 32-bit words: one bit for each byte that was read, and then one for
//! each that was written.

use std::ops::Range;

const ENTRY_BYTES: usize = 24;

/// The layout of that memory.
pub struct Table {
    /// Each range from a multiple of 32, with where its bitmap is in the table.
    ranges: Vec<(Range<u64>, Range<usize>)>,
    bytes: usize,
}

impl Table {
    /// A table that watches `ranges` of device memory.
    pub fn new(ranges: impl ExactSizeIterator<Item = Range<u64>>) -> Self {
        let mut bytes = (ranges.len() + 1) * ENTRY_BYTES;
        let place = |range: Range<u64>| {
            let (start, bitmap) = (range.start / 32 * 32, bytes);
            bytes += (range.end - start).div_ceil(32) as usize * 8;
            (start..range.end, bitmap..bytes)
        };
        let ranges = ranges.map(place).collect();
        Self { ranges, bytes }
    }

    /// The size of the table.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What a table at `address` holds before the kernel.
    pub fn empty(&self, address: u64) -> Vec<u8> {
        let entries = self.ranges.iter().flat_map(|(range, bitmap)| {
            [
                range.start,
                range.end - range.start,
                address + bitmap.start as u64,
            ]
        });
        let entries: Vec<_> = entries.flat_map(u64::to_le_bytes).collect();
        let mut table = vec![0; self.bytes];
        table[..entries.len()].copy_from_slice(&entries);
        table
    }

    /// For each range, the bytes that were read and those that were written, in ascending order.
    /// `table` is a copy of the table after the kernel.
    pub fn accesses(
        &self,
        table: &[u8],
    ) -> impl Iterator<Item = [impl Iterator<Item = Range<u64>>; 2]> {
        self.ranges.iter().map(move |(range, bitmap)| {
            let pairs = table[bitmap.clone()].as_chunks::<4>().0.as_chunks::<2>().0;
            [0, 1].map(|column| {
                let words = pairs.iter().map(move |p| u32::from_le_bytes(p[column]));
                runs((range.start..).step_by(32).zip(words))
            })
        })
    }
}

/// The runs of set bits in words, each of which comes with the address that its lowest bit stands for.
fn runs(words: impl Iterator<Item = (u64, u32)>) -> impl Iterator<Item = Range<u64>> {
    let within_word = |(start, mut word): (u64, u32)| {
        std::iter::from_fn(move || {
            let first = Some(word.trailing_zeros()).filter(|first| *first < 32)?;
            let end = first + (word >> first).trailing_ones();
            word &= u32::MAX.checked_shl(end).unwrap_or(0);
            Some(start + u64::from(first)..start + u64::from(end))
        })
    };
    let mut parts = words.flat_map(within_word).peekable();
    std::iter::from_fn(move || {
        let mut run = parts.next()?;
        while let Some(next) = parts.next_if(|next| next.start == run.end) {
            run.end = next.end;
        }
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_set_as_a_kernel_would_become_ranges() {
        let table = Table::new([1000..1100, 4096..4100].into_iter());
        let mut memory = table.empty(0);
        let mut set = |entry: usize, column: usize, bytes: Range<u64>| {
            let word = |i| u64::from_le_bytes(memory.as_chunks().0[3 * entry + i]);
            let (start, bitmap) = (word(0), word(2) as usize);
            for offset in bytes.map(|address| (address - start) as usize) {
                memory[bitmap + offset / 32 * 8 + column + offset % 32 / 8] |= 1 << (offset % 8);
            }
        };
        set(0, 0, 1000..1004);
        set(0, 0, 1008..1100);
        set(1, 4, 4097..4098);
        let ends = |range: Range<u64>| (range.start, range.end);
        let found = table.accesses(&memory);
        let found: Vec<_> = found
            .map(|both| both.map(|runs| runs.map(ends).collect::<Vec<_>>()))
            .collect();
        assert_eq!(found[0], [vec![(1000, 1004), (1008, 1100)], vec![]]);
        assert_eq!(found[1], [vec![], vec![(4097, 4098)]]);
    }
}
