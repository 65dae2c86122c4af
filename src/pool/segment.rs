//! What the pool gets from the driver, and what it hands out.

use std::ops::RangeInclusive;

use crate::hal::ALIGNMENT;

/// Blocks up to this size share segments of this size, as they share pages in CUDA's driver.
pub(crate) const SMALL: u64 = 2 << 20;
/// Blocks of these sizes may share segments of twice the largest, which spares them calls of the driver.
pub(crate) const MEDIUM: RangeInclusive<u64> = 1 << 20..=16 << 20;

/// Which blocks a segment is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Small,
    Medium,
    /// It holds one block at a time, so it can be returned as soon as that block is free.
    Single,
}

/// One allocation of the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
}

/// Part of a segment. It cannot be cloned, so it cannot be freed twice.
#[derive(Debug)]
pub(crate) struct Block {
    pub address: u64,
    pub size: u64,
    /// The size of its segment if it has that to itself, and otherwise 0.
    pub own_segment: u64,
    /// Whether it is host memory that stands in for the device's.
    pub is_spilled: bool,
    pub(super) span: usize,
}

/// The size of the block that serves a request, or `None` if that overflows.
pub(crate) fn block_size(bytes: u64) -> Option<u64> {
    bytes.max(1).checked_next_multiple_of(ALIGNMENT)
}

/// The memory that an allocation takes from a driver whose pages have the size `page`. A driver packs
/// allocations of up to a page together.
pub(crate) fn driver_size(size: u64, page: u64) -> u64 {
    match size > page {
        true => size.next_multiple_of(page),
        false => size,
    }
}
