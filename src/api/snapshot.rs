//! A picture of a device's pool, as plain data.

use super::device::Device;
use crate::hal::DevicePtr;
use crate::memory::{MapId, MapInfo};
use crate::pool;

/// What a block of a segment is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockState {
    /// A map that has not been released.
    Live(MapId),
    /// A released map that awaits the completion of its work.
    Pending,
    /// Nothing: it is cached.
    Free,
}

/// A part of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockInfo {
    /// Its first byte on the device.
    pub address: DevicePtr,
    /// Its bytes. For a map, that is its size rounded up to the alignment.
    pub size: u64,
    /// What it is used for.
    pub state: BlockState,
}

/// One allocation from the driver, as [`Device::snapshot`] shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// Its first byte on the device.
    pub address: DevicePtr,
    /// Its bytes.
    pub size: u64,
    /// Whether it is host memory that maps have [spilled](crate::Config::spill) to.
    pub is_spilled: bool,
    /// Its blocks, in order of address. Together they cover it.
    pub blocks: Vec<BlockInfo>,
}

impl Device {
    /// Collects, and lists the segments that the pool holds, with their blocks. If other threads
    /// allocate and release meanwhile, their blocks may be shown as they were before or after.
    ///
    /// ```
    /// use offmap::{BlockState, Buffer, Device};
    ///
    /// let device = Device::host(64 << 20)?;
    /// let buffer = Buffer::<u8>::new(&device.create_stream()?, 1000)?;
    ///
    /// let blocks = &device.snapshot()[0].blocks;
    /// assert_eq!((blocks[0].state, blocks[0].size), (BlockState::Live(buffer.id()), 1024));
    /// assert_eq!(blocks[1].state, BlockState::Free);
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn snapshot(&self) -> Vec<SegmentInfo> {
        let mut maps = self.maps();
        maps.sort_unstable_by_key(|map| map.address);
        let pools = &self.inner().allocator.pools;
        let mut found = Vec::new();
        for (from, is_spilled) in [(&pools.device, false), (&pools.spill, true)] {
            // Fini returns the segments and leaves their records.
            if from.reserved() == 0 {
                continue;
            }
            for segment in from.with_pool(|pool| pool.segments()) {
                found.push(SegmentInfo {
                    address: segment.address,
                    size: segment.size,
                    is_spilled,
                    blocks: blocks(segment.address, segment.address + segment.size, &maps),
                });
            }
        }
        found
    }
}

/// Covers the addresses from `start` to `end` with the `maps` that lie there, and free blocks between.
fn blocks(start: DevicePtr, end: DevicePtr, maps: &[MapInfo]) -> Vec<BlockInfo> {
    let (mut blocks, mut covered) = (Vec::new(), start);
    let mut cover_to = |limit: DevicePtr, state| {
        // Only a map that another thread was replacing can end before what is covered already.
        if limit > covered {
            let (address, size) = (covered, limit - covered);
            blocks.push(BlockInfo {
                address,
                size,
                state,
            });
            covered = limit;
        }
    };
    let first = maps.partition_point(|map| map.address < start);
    for map in maps[first..].iter().take_while(|map| map.address < end) {
        let size = pool::block_size(map.size).unwrap_or(map.size);
        let state = map.id.map_or(BlockState::Pending, BlockState::Live);
        cover_to(map.address, BlockState::Free);
        cover_to(end.min(map.address + size), state);
    }
    cover_to(end, BlockState::Free);
    blocks
}
