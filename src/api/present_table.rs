//! The table that finds the map of a host range.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::hal::DevicePtr;
use crate::memory::{Map, MapId};
use crate::submit::Place;

/// A range of host addresses. It is only ever compared, never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostRange {
    pub(super) start: usize,
    pub(super) len: usize,
}

impl HostRange {
    /// The `len` bytes at `start`.
    pub fn new<T>(start: *const T, len: usize) -> Self {
        let start = start as usize;
        Self { start, len }
    }

    /// The memory of a value or a slice.
    pub fn of<T: ?Sized>(value: &T) -> Self {
        Self::new(std::ptr::from_ref(value).cast::<u8>(), size_of_val(value))
    }
}

/// Where a present host range is on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Present {
    /// The map that holds it. Name this in operations that use it. Only the table can release it.
    pub map: MapId,
    /// How far into the map the range starts.
    pub offset: u64,
    /// The device address of the range's first byte.
    pub address: DevicePtr,
    /// How many references the entry has.
    pub references: u64,
}

impl From<Present> for Place {
    fn from(present: Present) -> Self {
        Self::at(present.map, present.offset)
    }
}

/// How many references a [copy-out](crate::Stream::copy_out) or a [delete](crate::Stream::delete) drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum References {
    /// One.
    One,
    /// All of them, as with OpenACC's `finalize`.
    All,
}

pub(super) struct Entry {
    pub map: Map,
    pub references: u64,
}

/// Entries by host address. They do not overlap.
#[derive(Default)]
pub(super) struct PresentTable(pub BTreeMap<usize, Entry>);

impl PresentTable {
    /// The entry that holds the whole range, and its start. An empty range stands for its address.
    pub fn find(&mut self, range: HostRange) -> Result<Option<(usize, &mut Entry)>> {
        let HostRange { start, len } = range;
        let Some(end) = start.checked_add(len.max(1)) else {
            return Err(Error::InvalidArgument("the host range wraps around".into()));
        };
        let Some((&at, entry)) = self.0.range_mut(..end).next_back() else {
            return Ok(None);
        };
        let size = entry.map.size as usize;
        if at + size <= start {
            Ok(None)
        } else if at <= start && end <= at + size {
            Ok(Some((at, entry)))
        } else {
            Err(Error::PartialOverlap {
                start,
                len,
                present_start: at,
                present_len: size,
            })
        }
    }

    /// Finds the range, and unless it is empty adds `more` references to its entry.
    pub fn refer(&mut self, range: HostRange, more: u64) -> Result<Option<Present>> {
        Ok(self.find(range)?.map(|(at, entry)| {
            entry.references += if range.len == 0 { 0 } else { more };
            entry.locate((range.start - at) as u64)
        }))
    }
}

impl Entry {
    pub fn locate(&self, offset: u64) -> Present {
        Present {
            map: self.map.id,
            offset,
            address: self.map.address + offset,
            references: self.references,
        }
    }
}
