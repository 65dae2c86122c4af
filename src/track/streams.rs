//! The streams of one device, and the waits that concern all of them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64 as ProcessCounter;

use super::guarded::GuardedBackend;
use super::list::TimelineList;
use super::timeline::{Origin, Ticket, Timeline};
use crate::error::{BusyStream, Error, Result};
use crate::hal::{Backend, RawStream};
use crate::sys::deadline::Deadline;
use crate::sys::gate::Gate;
use crate::sys::sync::{Arc, AtomicU64, Mutex, Ordering};

/// Whenever a stream is dropped, this many of those dropped earlier are checked again.
const CHECKS_PER_DROP: usize = 2;

/// A device's back end, and the timeline of each of its streams.
pub(crate) struct Streams {
    /// The number of the device, which no other device of the process has.
    pub id: u64,
    pub guarded: GuardedBackend,
    /// Everything that adds work, memory or streams does so inside this gate. Fini closes it first.
    pub submissions: Gate,
    pub deadline: Deadline,
    list: Arc<TimelineList>,
    /// Streams that their owners have dropped. Each is destroyed once its work has completed.
    dropped: Mutex<VecDeque<Arc<Timeline>>>,
    created: AtomicU64,
}

impl Streams {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        static DEVICES_CREATED: ProcessCounter = ProcessCounter::new(0);
        let id = DEVICES_CREATED.fetch_add(1, Ordering::Relaxed) + 1;
        let list = Arc::<TimelineList>::default();
        if let Some(raw) = backend.default_stream() {
            list.add(id, 0, "the default stream".into(), raw, Origin::Default);
        }
        Self {
            id,
            list: list.clone(),
            guarded: GuardedBackend::new(backend, move || list.busy_streams()),
            submissions: Gate::default(),
            deadline: Deadline::default(),
            dropped: Mutex::default(),
            created: AtomicU64::new(0),
        }
    }

    pub fn timelines(&self) -> Arc<Vec<Arc<Timeline>>> {
        self.list.snapshot()
    }

    /// The timelines that may have work. The others are idle, and nothing waits for them.
    pub fn active(&self) -> Vec<Arc<Timeline>> {
        self.list.active()
    }

    pub fn busy_streams(&self) -> Vec<BusyStream> {
        self.list.busy_streams()
    }

    /// Starts to track a stream. The caller is inside `submissions`, so that fini sees the stream.
    pub fn add(&self, name: Option<&str>, raw: RawStream, origin: Origin) -> Arc<Timeline> {
        let id = self.created.fetch_add(1, Ordering::Relaxed) + 1;
        let name = name.map_or_else(|| format!("stream {id}"), String::from);
        self.list.add(self.id, id, name, raw, origin)
    }

    pub fn check_open(&self) -> Result<()> {
        if self.submissions.is_closed() {
            return Err(Error::Closed);
        }
        self.guarded.check()
    }

    pub fn check_own(&self, timeline: &Timeline) -> Result<()> {
        match timeline.device == self.id {
            true => Ok(()),
            false => Err(Error::InvalidArgument(
                "the stream belongs to another device".into(),
            )),
        }
    }

    /// Tickets that together cover all work submitted to the device so far.
    pub fn tickets_for_all_work(&self) -> Vec<Ticket> {
        let timelines = self.active();
        let unfinished = |timeline: &Arc<Timeline>| {
            let number = timeline.ticket_for_all_work();
            (!timeline.has_completed(number)).then(|| timeline.ticket(number))
        };
        timelines.iter().filter_map(unfinished).collect()
    }

    pub fn wait_for(&self, tickets: &[Ticket]) -> Result<()> {
        let mut waiter = self.deadline.waiter();
        let wait = |ticket: &Ticket| {
            ticket
                .timeline
                .wait(&self.guarded, ticket.number, &mut waiter)
        };
        tickets.iter().try_for_each(wait)
    }

    /// Whether all the tickets have completed. Every one is polled.
    pub fn poll_all(&self, tickets: &[Ticket]) -> Result<bool> {
        tickets.iter().try_fold(true, |all, ticket| {
            Ok(ticket.timeline.poll(&self.guarded, ticket.number)? && all)
        })
    }

    /// Whether giving memory back to the driver would return without waiting for the device.
    pub fn can_free(&self) -> Result<bool> {
        if !self.guarded.backend.free_waits() {
            return Ok(true);
        }
        for ticket in self.tickets_for_all_work() {
            ticket
                .timeline
                .refresh_and_record_if_needed(&self.guarded)?;
            if !ticket.is_known_complete() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes over a stream that its owner has dropped.
    pub fn drop_stream(&self, timeline: &Arc<Timeline>) {
        timeline.detach(&self.guarded);
        self.dropped.lock().push_front(timeline.clone());
        self.prune_dropped(1 + CHECKS_PER_DROP);
    }

    /// Checks up to `count` dropped streams in rotation, and destroys those that have finished. A
    /// stream that cannot be destroyed because of an error is left to fini.
    pub fn prune_dropped(&self, count: usize) {
        let timelines: Vec<_> = {
            let mut dropped = self.dropped.lock();
            let count = count.min(dropped.len());
            dropped.drain(..count).collect()
        };
        for timeline in timelines {
            if self.destroy_if_finished(&timeline) == Ok(false) {
                self.dropped.lock().push_back(timeline);
            }
        }
    }

    fn destroy_if_finished(&self, timeline: &Timeline) -> Result<bool> {
        timeline.refresh(&self.guarded)?;
        timeline.drop_kept();
        if !timeline.is_idle() || !timeline.pending.is_empty() {
            return Ok(false);
        }
        // The gate makes sure that the stream is destroyed either here or by fini, and not by both.
        let _open = self.submissions.enter()?;
        self.list.remove(timeline);
        let events = timeline.take_events();
        self.guarded.spare_events.lock().extend(events);
        if timeline.origin == Origin::Created {
            // SAFETY: the stream is idle and detached, and only this thread took it from the list.
            (self.guarded).call(|backend| unsafe { backend.destroy_stream(timeline.raw) })?;
        }
        Ok(true)
    }

    /// Destroys every stream and event, and ignores errors.
    ///
    /// # Safety
    ///
    /// All work has completed, and both gates are closed and empty.
    pub unsafe fn destroy_all(&self) {
        let backend = &*self.guarded.backend;
        let mut events = std::mem::take(&mut *self.guarded.spare_events.lock());
        for timeline in self.timelines().iter() {
            timeline.drop_kept();
            events.extend(timeline.take_events());
            if timeline.origin == Origin::Created {
                // SAFETY: the stream is idle, and with the gates closed nothing uses it again.
                let _ = unsafe { backend.destroy_stream(timeline.raw) };
            }
        }
        for event in events {
            // SAFETY: each event is in one list, and with the gates closed nothing uses it again.
            let _ = unsafe { backend.destroy_event(*event) };
        }
    }
}
