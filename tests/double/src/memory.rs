//! The address ranges that the driver knows. Each allocation is a mapping of its own, so that a
//! kernel which touches freed memory is likely to fault.

mod pages;

use std::collections::BTreeMap;
use std::ops::Range;

use self::pages::{Pages, Slot};
use crate::code::{self, Result};
use crate::handle::Handle;
use crate::settings::SETTINGS;
use crate::uploads::Uploads;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    /// The client's memory, page-locked.
    Registered,
    /// A module's variable with storage of its own.
    Global,
    /// A module's variable that shares the storage of the host's.
    Alias,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub start: usize,
    pub bytes: usize,
    pub kind: Kind,
    pub context: Handle,
    pub device: i32,
}

impl Block {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes
    }
}

/// Memory that an operation is known to touch.
pub struct Use {
    pub range: Range<usize>,
    pub writes: bool,
    pub by: &'static str,
}

impl Use {
    pub fn read(by: &'static str, start: usize, bytes: usize) -> Self {
        Self {
            range: start..start.saturating_add(bytes),
            writes: false,
            by,
        }
    }

    pub fn write(by: &'static str, start: usize, bytes: usize) -> Self {
        Self {
            writes: true,
            ..Self::read(by, start, bytes)
        }
    }

    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.range.start < range.end && range.start < self.range.end
    }
}

#[derive(Default)]
pub struct Memory {
    blocks: BTreeMap<usize, Block>,
    /// What each device's blocks take of its capacity.
    pages: BTreeMap<i32, Pages>,
    /// Where each block of device memory is in those pages, by its start.
    slots: BTreeMap<usize, Slot>,
    pub uploads: Uploads,
}

impl Memory {
    /// Maps fresh memory for `block`, whose `start` is ignored.
    pub fn allocate(&mut self, block: Block) -> Result<usize> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), block.bytes, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(code::OUT_OF_MEMORY);
        }
        let start = self.adopt(Block {
            start: start as usize,
            ..block
        });
        if block.kind == Kind::Device {
            let pages = self.pages.entry(block.device).or_default();
            let Some(slot) = pages.allocate(block.bytes as u64, SETTINGS.capacity as u64) else {
                self.release(start);
                return Err(code::OUT_OF_MEMORY);
            };
            self.slots.insert(start, slot);
        }
        Ok(start)
    }

    pub fn adopt(&mut self, block: Block) -> usize {
        self.blocks.insert(block.start, block);
        block.start
    }

    pub fn release(&mut self, start: usize) {
        let block = self.forget(start);
        if let Some(block) = block.filter(|b| !matches!(b.kind, Kind::Registered | Kind::Alias)) {
            // SAFETY: `allocate` made this mapping, and it has just left the table.
            unsafe { libc::munmap(block.start as *mut _, block.bytes) };
        }
    }

    /// Drops a block from the table but leaves it mapped, for a kernel that may be running still.
    pub fn forget(&mut self, start: usize) -> Option<Block> {
        let block = self.blocks.remove(&start)?;
        self.uploads.forget(block.range());
        if let Some(slot) = self.slots.remove(&start) {
            self.pages.entry(block.device).or_default().free(slot);
        }
        Some(block)
    }

    /// The block that holds all of `bytes` at `address`.
    pub fn holding(&self, address: usize, bytes: usize) -> Option<Block> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        (address.checked_add(bytes)? <= block.range().end).then_some(*block)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values()
    }

    /// The bytes of the pages that the device's blocks occupy.
    pub fn used(&self, device: i32) -> usize {
        self.pages
            .get(&device)
            .map_or(0, |pages| pages.used as usize)
    }
}
