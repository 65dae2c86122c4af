//! The records of maps. A map is *live* until it is released, then *retired* while work may still
//! use it, and then reclaimed.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;

use slab::Slab;
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::hal::DevicePtr;
use crate::pool::Block;
use crate::sys::sync::Arc;
use crate::track::{Ticket, Timeline};

/// Records are spread over this many locks, so that threads with streams of their own seldom meet.
pub(crate) const SHARDS: usize = 16;
const KEY_BITS: u32 = 28;
/// How many of a stream's latest retired maps are searched for one of the right size.
const REUSE_DEPTH: usize = 16;
/// A stream is polled whenever this many more retired maps have piled up behind it.
const RETIRED_PER_POLL: usize = 256;

/// Names a map. Using it after the map was released, or on another device, is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapId(NonZeroU64);

impl MapId {
    /// The id as an integer that is never 0, for passing through C.
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The inverse of [`to_bits`](Self::to_bits). An invented id is an unknown map.
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    fn new(shard: usize, key: usize, generation: u32) -> Self {
        let bits = u64::from(generation) << 32 | (shard as u64) << KEY_BITS | key as u64;
        Self(NonZeroU64::new(bits).unwrap_or(NonZeroU64::MAX))
    }

    pub(crate) fn shard(self) -> usize {
        (self.0.get() as u32 >> KEY_BITS) as usize
    }

    fn key(self) -> usize {
        self.0.get() as usize & ((1 << KEY_BITS) - 1)
    }

    fn generation(self) -> u32 {
        (self.0.get() >> 32) as u32
    }
}

/// A map as its owner sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Map {
    /// Its name in later calls.
    pub id: MapId,
    /// Its first byte on the device, a multiple of [`ALIGNMENT`](crate::backend::ALIGNMENT).
    pub address: DevicePtr,
    /// The bytes asked for. Accesses are checked against this.
    pub size: u64,
}

/// The shard of a stream's maps. Maps allocated on no stream are in shard 0.
pub(super) fn shard_of(timeline: &Timeline) -> usize {
    timeline.id as usize % SHARDS
}

/// At most one ticket for each stream.
pub(crate) type Uses = SmallVec<[Ticket; 1]>;

/// A map that its owner still holds, or that an open operation does.
pub(crate) struct Record {
    generation: u32,
    pub block: Block,
    pub size: u64,
    /// Whether every use is named. If not, any stream may be using the map.
    pub tracked: bool,
    /// What every new use must follow: the last write on each stream, and the last use by the
    /// block's last owner. Operations that were open at once are not ordered, so a later write
    /// cannot stand in for those on other streams.
    pub writes: Uses,
    pub uses: Uses,
    /// One of offmap's own copies is between reading these tickets and adding its own.
    pub copying: bool,
    /// Open operations that name the map and have no ticket yet.
    pub pins: u32,
    /// The present table holds it, and nobody else may release it.
    pub is_present: bool,
    /// Released while pinned. The last pin retires it.
    pub released: bool,
}

/// Adds a ticket in place of an earlier one of its stream, and drops those that have completed.
pub(crate) fn add_ticket(tickets: &mut Uses, ticket: Ticket) {
    tickets.retain(|old| !old.is_known_complete());
    match tickets.iter_mut().find(|old| old.is_on(&ticket.timeline)) {
        Some(old) => old.number = old.number.max(ticket.number),
        None => tickets.push(ticket),
    }
}

impl Record {
    pub fn add_use(&mut self, ticket: Ticket) {
        add_ticket(&mut self.uses, ticket);
    }

    pub fn add_write(&mut self, ticket: Ticket) {
        add_ticket(&mut self.writes, ticket);
    }

    pub fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.uses.iter().chain(&self.writes)
    }

    fn describe(&self, shard: usize, key: usize) -> Map {
        Map {
            id: MapId::new(shard, key, self.generation),
            address: self.block.address,
            size: self.size,
        }
    }
}

/// A released map in the queue of one stream that still uses it.
pub(crate) struct Retired {
    pub block: Block,
    /// Its last use on that stream.
    pub number: u64,
    /// Its uses on other streams, which it waits for next.
    pub others: Uses,
}

pub(crate) struct RetireQueue {
    pub timeline: Arc<Timeline>,
    pub entries: VecDeque<Retired>,
    /// The length at which the stream is polled next.
    poll_at: usize,
}

/// The live maps allocated on some streams, and the retired maps that wait for those streams.
pub(crate) struct Shard {
    index: usize,
    generation: u32,
    records: Slab<Record>,
    /// The untracked maps, whose owners know them by address.
    by_address: BTreeMap<DevicePtr, usize>,
    /// By the stream's id.
    pub retired: BTreeMap<u64, RetireQueue>,
    pub allocations: u64,
}

impl Shard {
    /// Each device starts its generations elsewhere, so that it does not know another's ids.
    pub fn new(index: usize, device: u64) -> Self {
        Self {
            index,
            generation: (device as u32).wrapping_mul(0x9e37_79b9),
            records: Slab::new(),
            by_address: BTreeMap::new(),
            retired: BTreeMap::new(),
            allocations: 0,
        }
    }

    /// Gives the block back if the shard has run out of keys.
    #[inline(always)]
    pub fn insert(
        &mut self,
        block: Block,
        size: u64,
        tracked: bool,
        after: Option<Ticket>,
    ) -> Result<Map, Block> {
        let key = self.records.vacant_key();
        if key >> KEY_BITS != 0 {
            return Err(block);
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.allocations += 1;
        if !tracked {
            let earlier = self.by_address.insert(block.address, key);
            debug_assert!(earlier.is_none(), "two maps have one address");
        }
        let record = Record {
            generation: self.generation,
            block,
            size,
            tracked,
            writes: after.map_or_else(Uses::new, |after| [after].into()),
            uses: Uses::new(),
            copying: false,
            pins: 0,
            is_present: false,
            released: false,
        };
        let map = record.describe(self.index, key);
        self.records.insert(record);
        Ok(map)
    }

    /// The record of a map that is live or pinned.
    pub fn pinned(&mut self, id: MapId) -> Option<&mut Record> {
        let record = self.records.get_mut(id.key());
        record.filter(|record| record.generation == id.generation())
    }

    pub fn live(&mut self, id: MapId) -> Result<&mut Record> {
        match self.pinned(id) {
            Some(record) if !record.released => Ok(record),
            _ => Err(Error::UnknownMap),
        }
    }

    pub fn describe(&mut self, id: MapId) -> Result<Map> {
        let index = self.index;
        Ok(self.live(id)?.describe(index, id.key()))
    }

    /// Takes out a record that `pinned` has just found.
    #[inline(always)]
    pub fn remove(&mut self, id: MapId) -> Record {
        let record = self.records.remove(id.key());
        debug_assert!(record.generation == id.generation() && record.pins == 0);
        if !record.tracked {
            self.by_address.remove(&record.block.address);
        }
        record
    }

    /// The live untracked map whose block holds `address`.
    pub fn find(&self, address: DevicePtr) -> Option<Map> {
        let (start, &key) = self.by_address.range(..=address).next_back()?;
        let record = &self.records[key];
        let is_inside = address - start < record.block.size && !record.released;
        is_inside.then(|| record.describe(self.index, key))
    }

    pub fn records(&self) -> impl Iterator<Item = (Map, &Record)> {
        let records = self.records.iter();
        records.map(|(key, record)| (record.describe(self.index, key), record))
    }

    /// Queues a map behind its stream, and returns whether the stream is due to be polled.
    #[inline(always)]
    pub fn retire(&mut self, timeline: &Arc<Timeline>, retired: Retired) -> bool {
        timeline.want_event();
        let queue = self
            .retired
            .entry(timeline.id)
            .or_insert_with(|| RetireQueue {
                timeline: timeline.clone(),
                entries: VecDeque::new(),
                poll_at: RETIRED_PER_POLL,
            });
        // The queue is only roughly in ticket order. A map that belongs in the middle goes to the back,
        // and is reclaimed a little late.
        match queue.entries.front() {
            Some(oldest) if retired.number < oldest.number => queue.entries.push_front(retired),
            _ => queue.entries.push_back(retired),
        }
        queue.entries.len() >= queue.poll_at
    }

    /// A retired block of exactly `size` that only this stream still uses, and its last ticket.
    #[inline(always)]
    pub fn reuse(&mut self, timeline: &Timeline, size: u64) -> Option<(Block, u64)> {
        let entries = &mut self.retired.get_mut(&timeline.id)?.entries;
        let fits = |entry: &Retired| {
            entry.block.size == size && !entry.block.is_spilled && entry.others.is_empty()
        };
        let depth = entries.iter().rev().take(REUSE_DEPTH).position(fits)?;
        let entry = match depth {
            0 => entries.pop_back()?,
            _ => entries.remove(entries.len() - 1 - depth)?,
        };
        Some((entry.block, entry.number))
    }

    /// Takes out the stream's retired maps that it has finished with.
    #[must_use]
    pub fn take_finished(&mut self, timeline: &Timeline) -> Vec<Retired> {
        let Some(queue) = self.retired.get_mut(&timeline.id) else {
            return Vec::new();
        };
        let entries = &mut queue.entries;
        let is_finished = |entry: &&Retired| timeline.has_completed(entry.number);
        let count = entries.iter().take_while(is_finished).count();
        let finished = entries.drain(..count).collect();
        queue.poll_at = entries.len() + RETIRED_PER_POLL;
        if entries.is_empty() {
            self.retired.remove(&timeline.id);
        }
        finished
    }
}
