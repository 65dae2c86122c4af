//! One collection, and the calls that set one off.

use super::callbacks::Callbacks;
use super::worker::Worker;
use crate::error::Result;
use crate::memory::{Allocator, MapId, MapInfo, OverLimit};
use crate::sys::sync::Arc;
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
    pub worker: Worker,
}

impl Collector {
    pub fn new(allocator: Arc<Allocator>) -> Self {
        Self {
            streams: allocator.streams.clone(),
            callbacks: Callbacks::default(),
            worker: Worker::new(allocator.clone()),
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

    /// Gives back at once what it can of the excess, and leaves the rest to the thread.
    pub fn trim_if(&self, OverLimit(is_over): OverLimit) {
        if is_over && !self.worker.is_trimming() && self.allocator.trim_to_limit() == Ok(false) {
            self.worker.trim_to_limit();
        }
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
