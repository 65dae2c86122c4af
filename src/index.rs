//! Finds the block that starts at or just before an address.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::backend::{ALIGNMENT, DevicePtr};

/// Blocks up to this size can come by the million, which would make a tree miss the CPU's cache at
/// every level. They go in a table with a slot for each aligned address.
const TABULATED: u64 = 16 << 10;
const SLOTS: u64 = 8192;
/// Up to so many slots are written together, so that their cache misses overlap.
const WAITING: usize = 64;

struct Page {
    /// One more than the key of the block that last started there, or 0. To spare a removal the
    /// cache miss, a slot is cleared only by a search that finds it out of date.
    slots: Box<[u32]>,
    blocks: usize,
}

/// Keys by the address of their block.
#[derive(Default)]
pub(crate) struct AddressIndex {
    large: BTreeMap<DevicePtr, usize>,
    pages: FxHashMap<u64, Page>,
    /// Slots' values that are not in their pages yet, oldest first.
    waiting: Vec<(DevicePtr, u32)>,
    /// The last page to be emptied, kept because a page is costly to make.
    spare: Option<Page>,
}

fn locate(address: DevicePtr) -> (u64, usize) {
    let unit = address / ALIGNMENT;
    (unit / SLOTS, (unit % SLOTS) as usize)
}

impl AddressIndex {
    pub fn insert(&mut self, address: DevicePtr, size: u64, key: usize) {
        if size > TABULATED {
            self.large.insert(address, key);
            return;
        }
        let page = self.pages.entry(locate(address).0).or_insert_with(|| {
            self.spare.take().unwrap_or_else(|| Page {
                slots: vec![0; SLOTS as usize].into(),
                blocks: 0,
            })
        });
        page.blocks += 1;
        self.waiting.push((address, key as u32 + 1));
        if self.waiting.len() == WAITING {
            self.write_waiting();
        }
    }

    pub fn remove(&mut self, address: DevicePtr, size: u64) {
        let (number, _) = locate(address);
        if size > TABULATED {
            self.large.remove(&address);
        } else if let Some(page) = self.pages.get_mut(&number) {
            page.blocks -= 1;
            if page.blocks == 0 {
                self.spare = self.pages.remove(&number);
            }
        }
    }

    fn write_waiting(&mut self) {
        for (address, value) in self.waiting.drain(..) {
            let (number, slot) = locate(address);
            if let Some(page) = self.pages.get_mut(&number) {
                page.slots[slot] = value;
            }
        }
    }

    /// The nearest large block at or before the address.
    pub fn large_before(&self, address: DevicePtr) -> Option<usize> {
        let (_, key) = self.large.range(..=address).next_back()?;
        Some(*key)
    }

    /// The nearest small block at or before the address, if it is near enough to reach it.
    /// `start_of` gives the address of the block that has a key now.
    pub fn small_before(
        &mut self,
        address: DevicePtr,
        start_of: impl Fn(usize) -> Option<DevicePtr>,
    ) -> Option<usize> {
        self.write_waiting();
        let (first, last) = (locate(address.saturating_sub(TABULATED)), locate(address));
        (first.0..=last.0).rev().find_map(|number| {
            let from = if number == first.0 { first.1 } else { 0 };
            let to = if number == last.0 {
                last.1
            } else {
                SLOTS as usize - 1
            };
            let slots = &mut self.pages.get_mut(&number)?.slots;
            (from..=to).rev().find_map(|slot| {
                let key = slots[slot].checked_sub(1)? as usize;
                let is_current = start_of(key).map(locate) == Some((number, slot));
                if !is_current {
                    slots[slot] = 0;
                }
                is_current.then_some(key)
            })
        })
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use proptest::prelude::*;
    use slab::Slab;

    use super::*;

    #[test]
    fn a_small_block_is_found_across_the_end_of_a_page_until_it_is_removed() {
        let (mut index, start) = (AddressIndex::default(), SLOTS * ALIGNMENT - 256);
        index.insert(start, TABULATED, 0);
        let found = [start - 1, start, start + TABULATED - 1]
            .map(|at| index.small_before(at, |_| Some(start)));
        assert_eq!(found, [None, Some(0), Some(0)]);
        index.remove(start, TABULATED);
        assert_eq!(
            (index.small_before(start, |_| None), index.pages.len()),
            (None, 0)
        );
    }

    proptest! {
        /// Addresses and keys are reused, on both sides of the end of a page.
        #[test]
        fn a_search_finds_the_nearest_block_that_is_still_there(
            steps in prop::collection::vec((SLOTS - 50..SLOTS + 50, 0..40_u8), 0..400),
        ) {
            let (mut index, mut blocks) = (AddressIndex::default(), Slab::<DevicePtr>::new());
            for (unit, action) in steps {
                let address = unit * ALIGNMENT;
                let before = blocks.iter().filter(|(_, start)| **start <= address);
                let nearest = before.max_by_key(|(_, start)| **start).map(|(key, at)| (key, *at));
                match (action, nearest) {
                    (0, _) => {
                        let expected = nearest.filter(|(_, start)| address - start <= TABULATED);
                        let found = index.small_before(address, |key| blocks.get(key).copied());
                        prop_assert_eq!(found, expected.map(|(key, _)| key));
                    }
                    (_, Some((key, start))) if start == address || action % 2 == 0 => {
                        index.remove(blocks.remove(key), ALIGNMENT);
                    }
                    _ => index.insert(address, ALIGNMENT, blocks.insert(address)),
                }
            }
            blocks.drain().for_each(|address| index.remove(address, ALIGNMENT));
            prop_assert!(index.pages.is_empty());
        }
    }
}
