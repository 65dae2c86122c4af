//! Released maps whose uses are unknown.
//!
//! Such a map must wait for all the work that was submitted before its release. To spare each
//! release a driver call, the blocks are gathered in an *open* batch. *Sealing* the batch takes one
//! ticket for each busy stream, and its blocks return to the pool when those have completed. So one
//! slow stream delays the reuse of all of them.

use std::collections::VecDeque;

use super::pools::Pools;
use crate::error::Result;
use crate::pool::Block;
use crate::sys::sync::{Arc, AtomicBool, Mutex, Ordering::Relaxed};
use crate::track::{Streams, Ticket, Timeline};

/// A batch is sealed once it holds this many bytes or blocks, or when the pool runs short.
const BATCH_BYTES: u64 = 64 << 20;
const BATCH_BLOCKS: usize = 4096;
/// With more streams than this, it costs too much to look whether all of them are idle.
const MAX_STREAMS_CHECKED: usize = 64;

struct Sealed {
    blocks: Vec<Block>,
    shared_bytes: u64,
    /// How many of the first blocks were idle, as in [`State::idle`].
    idle: usize,
    tickets: Arc<[Ticket]>,
}

#[derive(Default)]
struct State {
    open: Vec<Block>,
    open_bytes: u64,
    /// The bytes of the blocks that share a segment, in the open batch and in the sealed ones.
    open_shared_bytes: u64,
    sealed_shared_bytes: u64,
    /// How many of the first blocks were in the batch at a time when every ticket had completed. They
    /// do not count as active, but still wait for work that offmap was not told of.
    idle: usize,
    /// Oldest first. A later batch waits for all that an earlier one does.
    sealed: VecDeque<Sealed>,
}

#[derive(Default)]
pub(crate) struct Batches {
    state: Mutex<State>,
    /// Whether a block has joined the open batch since an operation last looked at it.
    has_grown: AtomicBool,
}

impl Batches {
    pub fn add(&self, block: Block, streams: &Streams, pools: &Pools) {
        let mut state = self.state.lock();
        state.open_bytes += block.size;
        if block.own_segment == 0 {
            state.open_shared_bytes += block.size;
        }
        state.open.push(block);
        let is_full = state.open_bytes >= BATCH_BYTES || state.open.len() >= BATCH_BLOCKS;
        drop(state);
        self.has_grown.store(true, Relaxed);
        if is_full {
            self.seal(streams, pools);
        }
    }

    /// The bytes of the sealed blocks that share their segment with others.
    pub fn shared_bytes(&self) -> u64 {
        self.state.lock().sealed_shared_bytes
    }

    /// Shows `visit` each block that may be in use, with the tickets that it waits for. The blocks
    /// of the open batch wait for `all_work`.
    pub fn for_each_block(
        &self,
        all_work: &Arc<[Ticket]>,
        mut visit: impl FnMut(&Block, &Arc<[Ticket]>),
    ) {
        let state = self.state.lock();
        let sealed = state
            .sealed
            .iter()
            .map(|batch| (&batch.blocks[batch.idle..], &batch.tickets));
        for (blocks, tickets) in sealed.chain([(&state.open[state.idle..], all_work)]) {
            if !tickets.iter().all(Ticket::is_known_complete) {
                blocks.iter().for_each(|block| visit(block, tickets));
            }
        }
    }

    /// Notes whether the device is idle before an operation, which cannot use the blocks released so
    /// far. If so, fini does not report those blocks as active.
    pub fn note_if_idle(&self, timeline: &Timeline, streams: &Streams) {
        if !self.has_grown.load(Relaxed) || !timeline.is_idle() {
            return;
        }
        self.has_grown.store(false, Relaxed);
        let timelines = streams.timelines();
        let mut state = self.state.lock();
        if timelines.len() <= MAX_STREAMS_CHECKED && timelines.iter().all(|t| t.is_idle()) {
            state.idle = state.open.len();
        }
    }

    /// Fixes the work that the open batch waits for, and reclaims what is ready.
    pub fn seal(&self, streams: &Streams, pools: &Pools) {
        let mut state = self.state.lock();
        if state.open.is_empty() {
            return;
        }
        let room = Vec::with_capacity(state.open.len());
        let blocks = std::mem::replace(&mut state.open, room);
        let idle = std::mem::take(&mut state.idle);
        let shared_bytes = std::mem::take(&mut state.open_shared_bytes);
        state.open_bytes = 0;
        drop(state);
        let tickets = streams.tickets_for_all_work();
        if tickets.is_empty() {
            return pools.put_back(blocks);
        }
        let tickets: Arc<[Ticket]> = tickets.into();
        tickets
            .iter()
            .for_each(|ticket| ticket.timeline.want_event());
        let mut state = self.state.lock();
        state.sealed_shared_bytes += shared_bytes;
        state.sealed.push_back(Sealed {
            blocks,
            idle,
            tickets,
            shared_bytes,
        });
        drop(state);
        // Asking now finds idle streams idle, before later work is put behind them. A fault is
        // remembered, and any other error comes back at the next collection.
        let _ = self.reclaim(streams, pools);
    }

    /// Returns the blocks of completed batches to the pool, and counts them.
    pub fn reclaim(&self, streams: &Streams, pools: &Pools) -> Result<usize> {
        let mut reclaimed = 0;
        loop {
            let oldest = self.state.lock().sealed.front().map(|b| b.tickets.clone());
            let Some(tickets) = oldest else {
                return Ok(reclaimed);
            };
            for ticket in tickets.iter().filter(|ticket| !ticket.is_known_complete()) {
                ticket.timeline.refresh(&streams.guarded)?;
                // An event on the default stream makes all blocking streams wait for each other,
                // so it is worth recording only for a good deal of memory.
                if !ticket.timeline.is_default() || pools.pending() > BATCH_BYTES {
                    ticket
                        .timeline
                        .record_event(&streams.guarded, ticket.number)?;
                }
            }
            if !tickets.iter().all(Ticket::is_known_complete) {
                return Ok(reclaimed);
            }
            let mut state = self.state.lock();
            let is_same = |batch: &Sealed| Arc::ptr_eq(&batch.tickets, &tickets);
            if state.sealed.front().is_some_and(is_same)
                && let Some(batch) = state.sealed.pop_front()
            {
                state.sealed_shared_bytes -= batch.shared_bytes;
                drop(state);
                reclaimed += batch.blocks.len();
                pools.put_back(batch.blocks);
            }
        }
    }
}
