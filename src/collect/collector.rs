//! One collection, and the calls that set one off.

use std::time::Instant;

use super::callbacks::Callbacks;
use super::top_up::TopUp;
use super::worker::Worker;
use crate::config::Config;
use crate::error::Result;
use crate::memory::{Allocator, MapId, MapInfo, OverLimit};
use crate::sys::sync::{Arc, AtomicBool, AtomicU64, Mutex};
use crate::track::{Streams, Ticket, Timeline};

/// What one collection did.
pub(crate) struct Sweep {
    pub streams: usize,
    pub reclaimed: usize,
}

/// Owns the deferred callbacks and the collector's thread.
pub(crate) struct Collector {
    pub streams: Arc<Streams>,
    pub allocator: Arc<Allocator>,
    pub callbacks: Callbacks,
    pub worker: Arc<Worker>,
    /// What messages call the device.
    pub(super) name: String,
    /// The bytes that the pool may grow by before the streams are polled again.
    pub(super) growth_credit: AtomicU64,
    pub(super) top_up: TopUp,
    /// Whether holding the host back has timed out for the blocks that now wait in shared segments.
    pub(super) has_held_back: AtomicBool,
    /// When an allocation last gave up on other processes.
    pub(super) last_refusal: Mutex<Option<Instant>>,
}

impl Collector {
    pub fn new(allocator: Arc<Allocator>, config: &Config) -> Self {
        let unnamed = || format!("the {} device", allocator.streams.guarded.backend.name());
        Self {
            streams: allocator.streams.clone(),
            callbacks: Callbacks::default(),
            worker: Worker::new(allocator.clone(), config.cache_timeout),
            name: config.name.clone().unwrap_or_else(unnamed),
            growth_credit: AtomicU64::new(0),
            top_up: TopUp::default(),
            has_held_back: AtomicBool::new(false),
            last_refusal: Mutex::default(),
            allocator,
        }
    }

    /// Runs the callbacks and reclaims the maps whose work has completed. It never waits.
    pub fn collect(&self) -> Result<Sweep> {
        let timelines = self.streams.active();
        for timeline in timelines.iter().filter(|t| !t.pending.is_empty()) {
            timeline.refresh_and_record(&self.streams.guarded)?;
            self.finish_pending(timeline);
        }
        let streams = timelines.len();
        drop(timelines);
        let reclaimed = self.allocator.reclaim()?;
        self.streams.prune_dropped(usize::MAX);
        Ok(Sweep { streams, reclaimed })
    }

    /// Drops the values and runs the callbacks that waited for the stream's completed tickets.
    pub fn finish_pending(&self, timeline: &Timeline) {
        timeline.drop_kept();
        if !timeline.pending.is_empty() {
            self.callbacks.run_completed(timeline);
        }
    }

    /// Releases a map after its recorded uses, and after all work so far on `last`.
    pub fn release(&self, id: MapId, last: Option<&Arc<Timeline>>) -> Result<()> {
        self.trim_if(self.allocator.release(id, last)?);
        Ok(())
    }

    /// Called after a release. Gives back at once what it can of the memory over the cache limit, and
    /// leaves the rest to the thread.
    pub fn trim_if(&self, OverLimit(is_over): OverLimit) {
        if is_over && !self.worker.is_trimming() && self.allocator.trim_to_limit() == Ok(false) {
            self.worker.trim_to_limit();
        }
        self.worker.start_decay();
    }

    /// Waits until segments can be given back, and does so until `keep` bytes of the device's memory
    /// are cached. Host memory is trimmed to the same figure.
    pub fn trim(&self, keep: u64) -> Result<()> {
        self.collect()?;
        let staging = &self.allocator.staging.segments;
        if staging.reserved().saturating_sub(staging.cached()) > keep {
            // Unfinished copies may be all that holds this memory.
            let last_copy = |t: &Arc<Timeline>| t.pending.last_kept().map(|n| t.ticket(n));
            let copies: Vec<_> = self.streams.active().iter().filter_map(last_copy).collect();
            self.streams.wait_for(&copies)?;
            self.collect()?;
        }
        let all = self.allocator.all_segments();
        if all
            .iter()
            .any(|segments| segments.cached() > keep && segments.idle() > 0)
        {
            if self.streams.guarded.backend.free_waits() {
                self.streams
                    .wait_for(&self.streams.tickets_for_all_work())?;
                self.collect()?;
            }
            for segments in all {
                (self.allocator).free_idle(segments, segments.cached().saturating_sub(keep))?;
            }
        }
        Ok(())
    }

    /// If more than the cache limit is unused, waits for the device and trims to the limit.
    pub fn give_way(&self) -> Result<()> {
        if self.allocator.pools.is_over_limit() && !self.allocator.trim_to_limit()? {
            self.streams
                .wait_for(&self.streams.tickets_for_all_work())?;
            self.collect()?;
            let device = &self.allocator.pools.device;
            let over = device
                .idle()
                .saturating_sub(self.allocator.pools.cache_limit());
            self.allocator.free_idle(device, over)?;
        }
        Ok(())
    }

    /// Collects, and then shows `visit` every map that is live or active, with the tickets that it
    /// waits for. `visit` runs under a lock.
    pub fn for_each_map(&self, visit: impl FnMut(MapInfo, &Arc<[Ticket]>)) {
        // Errors are ignored, because work that is not known to have completed counts as active.
        let all_work = self.streams.tickets_for_all_work();
        for ticket in &all_work {
            let _ = ticket.timeline.refresh(&self.streams.guarded);
        }
        let _ = self.collect();
        self.allocator.for_each_map(&all_work.into(), visit);
    }
}
