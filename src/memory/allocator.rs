//! The owner of a device's maps and of the memory behind them.

use super::batches::Batches;
use super::maps::{Map, MapId, SHARDS, Shard, shard_of};
use super::pools::{Pools, Tier};
use super::staging::{Chunk, Staging};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::hal::DevicePtr;
use crate::pool::{self, Block};
use crate::sys::sync::{Arc, AtomicBool, AtomicU64, Mutex, MutexGuard};
use crate::track::{Streams, Ticket, Timeline};

/// A map that is live, active, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MapInfo {
    /// Its id, or `None` once it has been released.
    pub id: Option<MapId>,
    /// Its first byte on the device.
    pub address: DevicePtr,
    /// The bytes asked for; once released, rounded up to the alignment.
    pub size: u64,
    /// Whether one of its uses has not completed. An untracked map is active while any stream is
    /// busy.
    pub active: bool,
}

/// Keeps a lock off its neighbour's cache lines.
#[repr(align(128))]
struct Padded<T>(T);

/// A block goes from the pool to a live map. When the map is released, the block waits in a shard's
/// queue or in a batch for the work that may use it, and then returns to the pool.
pub(crate) struct Allocator {
    pub streams: Arc<Streams>,
    pub pools: Pools,
    pub staging: Arc<Staging>,
    pub batches: Batches,
    shards: [Padded<Mutex<Shard>>; SHARDS],
    /// One bit for each shard that has ever had a retired map. Reclaiming skips the others.
    pub(super) retiring_shards: AtomicU64,
    /// Whether a segment was due to be freed while the device was busy.
    pub(super) is_overdue: AtomicBool,
}

impl Allocator {
    pub fn new(streams: Arc<Streams>, config: &Config) -> Result<Self> {
        Ok(Self {
            pools: Pools::new(&*streams.guarded.backend, config)?,
            staging: Arc::default(),
            batches: Batches::default(),
            shards: std::array::from_fn(|index| Padded(Mutex::new(Shard::new(index, streams.id)))),
            retiring_shards: AtomicU64::new(0),
            is_overdue: AtomicBool::new(false),
            streams,
        })
    }

    pub(super) fn shard(&self, index: usize) -> MutexGuard<'_, Shard> {
        self.shards[index].0.lock()
    }

    pub fn shard_of_map(&self, id: MapId) -> MutexGuard<'_, Shard> {
        self.shard(id.shard())
    }

    /// The live untracked map whose block holds `address`.
    pub fn find_untracked(&self, address: DevicePtr) -> Option<Map> {
        self.shard(0).find(address)
    }

    /// How many maps have been allocated so far.
    pub fn allocations(&self) -> u64 {
        (0..SHARDS).map(|index| self.shard(index).allocations).sum()
    }

    /// Makes a map of a released block that only earlier work on this stream may still use.
    pub fn reuse(&self, timeline: &Arc<Timeline>, device: Tier, bytes: u64) -> Option<Result<Map>> {
        let size = pool::block_size(bytes).filter(|size| self.pools.may_reuse(device, *size))?;
        let mut shard = self.shard(shard_of(timeline));
        let (block, number) = shard.reuse(timeline, size)?;
        Some(self.insert(shard, block, bytes, true, Some(timeline.ticket(number))))
    }

    /// Makes a map of a block that no work uses. `first_use` is the stream that it is meant for.
    pub fn register(
        &self,
        block: Block,
        bytes: u64,
        tracked: bool,
        first_use: Option<&Timeline>,
    ) -> Result<Map> {
        self.insert(
            self.shard(first_use.map_or(0, shard_of)),
            block,
            bytes,
            tracked,
            None,
        )
    }

    #[inline(always)]
    fn insert(
        &self,
        mut shard: MutexGuard<'_, Shard>,
        block: Block,
        bytes: u64,
        tracked: bool,
        after: Option<Ticket>,
    ) -> Result<Map> {
        debug_assert!(bytes <= block.size);
        self.pools.of(&block).add_live(&block);
        let inserted = shard.insert(block, bytes, tracked, after);
        drop(shard);
        inserted.map_err(|block| {
            self.pools.of(&block).sub_live(&block);
            self.batches.add(block, &self.streams, &self.pools);
            Error::InvalidArgument("too many live maps: the limit is 2^28".into())
        })
    }

    /// Pins more host memory for a chunk. If the host has no more, what is cached of it goes back first,
    /// unless that would wait for the device.
    pub fn grow_staging(&self, len: usize) -> Result<Chunk> {
        let grow = || {
            let _open = self.streams.submissions.enter()?;
            self.staging.grow(&self.streams.guarded, len)
        };
        grow().or_else(|refusal| {
            let mut has_freed = false;
            for segments in [&self.staging.segments, &self.pools.spill] {
                has_freed |= segments.idle() > 0 && self.try_free_idle(segments, u64::MAX)?;
            }
            if has_freed { grow() } else { Err(refusal) }
        })
    }

    /// Shows `visit` every map that is live or active, with the tickets that it waits for. An
    /// untracked map waits for `all_work`. `visit` runs under a lock.
    pub fn for_each_map(
        &self,
        all_work: &Arc<[Ticket]>,
        mut visit: impl FnMut(MapInfo, &Arc<[Ticket]>),
    ) {
        let is_busy = !all_work.iter().all(Ticket::is_known_complete);
        let released = |block: &Block| MapInfo {
            id: None,
            address: block.address,
            size: block.size,
            active: true,
        };
        for index in 0..SHARDS {
            let shard = self.shard(index);
            for (map, record) in shard.records() {
                let is_in_use = !record.tickets().all(Ticket::is_known_complete);
                let info = MapInfo {
                    id: (!record.released).then_some(map.id),
                    address: map.address,
                    size: map.size,
                    active: is_in_use || record.pins > 0 || is_busy && !record.tracked,
                };
                match record.tracked {
                    true => visit(info, &record.tickets().cloned().collect()),
                    false => visit(info, all_work),
                }
            }
            for queue in shard.retired.values() {
                for entry in &queue.entries {
                    let own = queue.timeline.ticket(entry.number);
                    let uses: Arc<[Ticket]> = entry.others.iter().cloned().chain([own]).collect();
                    if !uses.iter().all(Ticket::is_known_complete) {
                        visit(released(&entry.block), &uses);
                    }
                }
            }
        }
        (self.batches).for_each_block(all_work, |block, uses| visit(released(block), uses));
    }
}
