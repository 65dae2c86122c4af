//! How much of a device's memory CUDA's driver uses for a set of allocations, as measured with driver
//! 580 on an H200.
//!
//! An allocation of more than a page takes whole pages, and shares none of them. The others are rounded
//! up to 512 bytes, and each goes in the smallest gap of a shared page that fits it, the oldest such gap
//! first. A shared page is free again as soon as it is empty.

use std::collections::{BTreeMap, BTreeSet};

pub const PAGE: u64 = 2 << 20;
const ALIGNMENT: u64 = 512;

/// An allocation's place in the model, which is not its address.
#[derive(Clone, Copy)]
pub struct Slot {
    start: u64,
    size: u64,
}

#[derive(Default)]
pub struct Pages {
    /// The bytes of all the pages in use.
    pub used: u64,
    /// The size and the age of each gap, by its start.
    gaps: BTreeMap<u64, (u64, u64)>,
    by_size: BTreeSet<(u64, u64, u64)>,
    /// Numbers the pages and the gaps as they are made.
    counter: u64,
}

impl Pages {
    /// Gives `None` if more than `capacity` bytes would then be in use.
    pub fn allocate(&mut self, bytes: u64, capacity: u64) -> Option<Slot> {
        let size = bytes.checked_next_multiple_of(if bytes > PAGE { PAGE } else { ALIGNMENT })?;
        let (start, room) = match self.by_size.range((size, 0, 0)..).next() {
            Some(&(_, _, start)) => (start, self.take_gap(start)?),
            None => {
                let room = size.max(PAGE);
                self.used = self.used.checked_add(room).filter(|sum| *sum <= capacity)?;
                self.counter += 1;
                // Pages lie apart, so that their gaps never merge.
                (self.counter * 2 * PAGE, room)
            }
        };
        self.add_gap(start + size, room - size);
        Some(Slot { start, size })
    }

    pub fn free(
        &mut self,
        Slot {
            mut start,
            mut size,
        }: Slot,
    ) {
        if size < PAGE {
            size += self.take_gap(start + size).unwrap_or(0);
            if let Some((&before, &(length, _))) = self.gaps.range(..start).next_back()
                && before + length == start
            {
                self.take_gap(before);
                (start, size) = (before, size + length);
            }
        }
        match size {
            ..PAGE => self.add_gap(start, size),
            _ => self.used -= size,
        }
    }

    fn add_gap(&mut self, start: u64, size: u64) {
        if size > 0 {
            self.counter += 1;
            self.gaps.insert(start, (size, self.counter));
            self.by_size.insert((size, self.counter, start));
        }
    }

    fn take_gap(&mut self, start: u64) -> Option<u64> {
        let (size, age) = self.gaps.remove(&start)?;
        self.by_size.remove(&(size, age, start));
        Some(size)
    }
}
