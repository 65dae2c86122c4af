//! The progress of one stream: a numbered ticket for each operation, and the highest number that is
//! known to have completed.
//!
//! An operation takes its ticket after its driver call has returned. So an event that is recorded
//! after reading ticket `n` covers every ticket up to `n`, and submitting needs no lock around the
//! call. Events are recorded only when something waits for a ticket.
//!
//! A *shared* stream may also carry work that offmap is not told of. To wait for that work, a new
//! ticket is issued that belongs to no operation.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use super::activity::{ActiveIds, Activity};
use super::guarded::GuardedBackend;
use super::pending::{Callback, Kept, PendingWork};
use crate::error::{BusyStream, Error, Result};
use crate::hal::{RawEvent, RawStream};
use crate::sys::deadline::Waiter;
use crate::sys::gate::Gate;
use crate::sys::sync::{self, Arc, AtomicBool, AtomicU64, Mutex, Ordering};

/// The distinct labels that a stream remembers.
const LABELS: usize = 8;
/// A stream's events are polled whenever this many more have been recorded.
const EVENTS_PER_POLL: usize = 64;
/// The longest that a back end blocks before the deadline is looked at.
const WAIT_SLICE: Duration = Duration::from_millis(2);

/// A flag of `submitted`: the stream may carry work that has no ticket.
const SHARED: u64 = 1 << 63;
/// A flag of `submitted`: the final ticket has been issued, and the stream cannot be shared again.
const FINAL: u64 = 1 << 62;
const NUMBER: u64 = FINAL - 1;

/// A place in a stream's work: an operation, and everything submitted before it.
///
/// It can be awaited: see [`Completion`](crate::Completion).
#[derive(Clone)]
pub struct Ticket {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) number: u64,
}

impl Ticket {
    /// Whether the work is already known to have completed. This asks no driver, so `false` may be
    /// out of date; [`Device::poll`](crate::Device::poll) asks.
    pub fn is_known_complete(&self) -> bool {
        self.timeline.has_completed(self.number)
    }

    pub(crate) fn is_on(&self, timeline: &Timeline) -> bool {
        std::ptr::eq(&*self.timeline, timeline)
    }
}

impl std::fmt::Debug for Ticket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Ticket({}, {})", self.timeline.name, self.number)
    }
}

/// Where a stream came from, which decides who destroys it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Created,
    Adopted,
    Default,
}

/// An event that covers the tickets up to `number`. A thread that is using the event holds a clone
/// of the `Arc`, and the event is not recorded again while one exists.
#[derive(Clone)]
struct RecordedEvent {
    number: u64,
    event: Arc<RawEvent>,
}

#[derive(Default)]
struct State {
    /// In order of their numbers.
    events: VecDeque<RecordedEvent>,
    spare_events: VecDeque<Arc<RawEvent>>,
    /// Each label with the last ticket that had it. The most recent label is last.
    labels: VecDeque<(Arc<str>, u64)>,
}

/// Lives from the creation of a stream until it has been dropped and its work has completed.
pub(crate) struct Timeline {
    /// The device's number and the stream's, which are never reused.
    pub device: u64,
    pub id: u64,
    pub name: String,
    pub raw: RawStream,
    pub origin: Origin,
    pub pending: PendingWork,
    /// The device, which a ticket needs in order to be awaited. Only the public API knows its type.
    pub owner: OnceLock<Weak<dyn Any + Send + Sync>>,
    activity: Activity,
    /// Closed once the owner has let go of the stream. Only events are used after that.
    attached: Gate,
    /// The latest ticket with the flags `SHARED` and `FINAL`. They are one word so that no ticket
    /// is issued after the final one, when no event could cover it.
    submitted: AtomicU64,
    /// The highest ticket that an event has been recorded for.
    covered: AtomicU64,
    /// The highest ticket that is known to have completed.
    completed: AtomicU64,
    /// Something waits for the latest ticket, so an event should cover it before more work follows.
    event_wanted: AtomicBool,
    state: Mutex<State>,
}

impl Timeline {
    pub(super) fn new(
        device: u64,
        id: u64,
        name: String,
        raw: RawStream,
        origin: Origin,
        active: Arc<ActiveIds>,
    ) -> Self {
        Self {
            device,
            id,
            name,
            raw,
            origin,
            pending: PendingWork::default(),
            owner: OnceLock::new(),
            activity: Activity::new(id, active),
            attached: Gate::default(),
            submitted: AtomicU64::new(0),
            covered: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            event_wanted: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    pub fn is_default(&self) -> bool {
        self.origin == Origin::Default
    }

    pub fn is_shared(&self) -> bool {
        self.submitted.load(Ordering::Acquire) & SHARED != 0
    }

    pub fn share(&self) {
        self.update(|word| (word & (SHARED | FINAL) == 0).then_some(word | SHARED));
        self.activity.note_work();
    }

    /// Whether the stream must stay on the list of active ones, whose lock the caller holds.
    pub(super) fn stays_active(&self) -> bool {
        let has_work = || self.is_shared() || !self.is_idle() || !self.pending.is_empty();
        self.activity.stays_listed(has_work)
    }

    /// Keeps a value until ticket `number` has completed.
    pub fn keep(&self, number: u64, kept: Kept) {
        self.pending.keep(number, kept);
        self.activity.note_work();
    }

    /// Holds a callback until all work so far has completed, and returns how many now wait.
    pub fn defer(&self, callback: Callback) -> usize {
        let waiting = self.pending.defer(self.ticket_for_all_work(), callback);
        self.activity.note_work();
        waiting
    }

    /// Applies `change` to `submitted`, and returns the latest ticket after it.
    fn update(&self, change: impl Fn(u64) -> Option<u64>) -> u64 {
        let before = (self.submitted).fetch_update(Ordering::SeqCst, Ordering::Acquire, &change);
        let (Ok(before) | Err(before)) = before;
        change(before).unwrap_or(before) & NUMBER
    }

    pub fn ticket(self: &Arc<Self>, number: u64) -> Ticket {
        Ticket {
            timeline: self.clone(),
            number,
        }
    }

    /// Takes the ticket for work that the driver already has.
    pub fn issue(&self) -> u64 {
        let number = (self.submitted.fetch_add(1, Ordering::SeqCst) + 1) & NUMBER;
        self.activity.note_work();
        number
    }

    /// The ticket of the last operation submitted through us.
    pub fn latest(&self) -> u64 {
        self.submitted.load(Ordering::Acquire) & NUMBER
    }

    /// A ticket that covers all work on the stream so far, whoever submitted it.
    pub fn ticket_for_all_work(&self) -> u64 {
        self.update(|word| (word & SHARED != 0).then_some(word + 1))
    }

    /// A ticket for all work so far. Work that others submit after it is no longer looked for.
    pub fn final_ticket(&self) -> u64 {
        self.update(|word| Some((word + u64::from(word & SHARED != 0)) & NUMBER | FINAL))
    }

    pub fn has_completed(&self, number: u64) -> bool {
        self.completed.load(Ordering::Acquire) >= number
    }

    /// Whether every ticket is known to have completed.
    pub fn is_idle(&self) -> bool {
        self.has_completed(self.latest())
    }

    pub fn label(&self, label: &Arc<str>, number: u64) {
        let labels = &mut self.state.lock().labels;
        let known = labels.iter().rposition(|(old, _)| old == label);
        let kept = known.and_then(|index| labels.remove(index));
        labels.push_back((kept.map_or_else(|| label.clone(), |(old, _)| old), number));
        if labels.len() > LABELS {
            labels.pop_front();
        }
    }

    pub fn describe(&self) -> BusyStream {
        let labels = &self.state.lock().labels;
        let unfinished = labels.iter().filter(|(_, n)| !self.has_completed(*n));
        BusyStream {
            name: self.name.clone(),
            labels: unfinished.map(|(label, _)| label.to_string()).collect(),
        }
    }

    pub fn want_event(&self) {
        self.event_wanted.store(true, Ordering::Relaxed);
    }

    /// Called before an operation, so that what waits for earlier work need not wait for this too.
    pub fn record_event_if_wanted(&self, guarded: &GuardedBackend) -> Result<()> {
        if !self.event_wanted.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.event_wanted.store(false, Ordering::Relaxed);
        self.record_event(guarded, self.latest())
    }

    /// Makes sure that an event covers ticket `number`, unless it has completed.
    pub fn record_event(&self, guarded: &GuardedBackend, number: u64) -> Result<()> {
        if self.has_completed(number) || self.covered.load(Ordering::Acquire) >= number {
            return Ok(());
        }
        let Ok(_attached) = self.attached.enter() else {
            return Ok(());
        };
        if self.is_capturing(guarded)? {
            return Ok(());
        }
        // This stays inside the gate until the event is back in a list, so that fini finds it.
        guarded.check()?;
        let _open = guarded.gate.enter()?;
        let event = self.spare_event(guarded)?;
        let number = self.latest();
        // SAFETY: the stream is attached, and no one else holds the event.
        let result = guarded.call(|backend| unsafe { backend.record_event(*event, self.raw) });
        let mut state = self.state.lock();
        if let Err(error) = result {
            state.spare_events.push_back(event);
            return Err(error);
        }
        let place = state
            .events
            .partition_point(|recorded| recorded.number <= number);
        state.events.insert(place, RecordedEvent { number, event });
        self.covered.fetch_max(number, Ordering::AcqRel);
        let piled_up = state.events.len().is_multiple_of(EVENTS_PER_POLL);
        drop(state);
        if piled_up {
            self.refresh(guarded)
        } else {
            Ok(())
        }
    }

    /// Whether the program is capturing a graph in a way that a query or an event on this stream
    /// would invalidate. The stream's progress stays unknown until the capture ends.
    fn is_capturing(&self, guarded: &GuardedBackend) -> Result<bool> {
        match self.attached.enter() {
            // SAFETY: the stream is attached.
            Ok(_attached) => guarded.call(|backend| unsafe { backend.is_capturing(self.raw) }),
            Err(_) => Ok(false),
        }
    }

    fn capture_error(&self) -> Error {
        let name = &self.name;
        Error::Unavailable(format!(
            "cannot wait for {name} during a graph capture; end the capture first"
        ))
    }

    fn spare_event(&self, guarded: &GuardedBackend) -> Result<Arc<RawEvent>> {
        let unheld = |event: &Arc<RawEvent>| Arc::strong_count(event) == 1;
        let own = {
            let spares = &mut self.state.lock().spare_events;
            let found = spares.iter().position(unheld);
            found.and_then(|index| spares.remove(index))
        };
        match own.or_else(|| guarded.spare_events.lock().pop_if(|event| unheld(event))) {
            Some(event) => Ok(event),
            None => guarded.call(|backend| backend.create_event()).map(Arc::new),
        }
    }

    /// The first recorded event that covers `number`.
    fn covering(&self, number: u64) -> Option<RecordedEvent> {
        let events = &self.state.lock().events;
        events
            .get(events.partition_point(|recorded| recorded.number < number))
            .cloned()
    }

    /// The event to wait on for `number`, recorded if need be; `None` if it has completed.
    pub fn event_for(
        &self,
        guarded: &GuardedBackend,
        number: u64,
    ) -> Result<Option<Arc<RawEvent>>> {
        Ok(self
            .recorded_event_for(guarded, number)?
            .map(|recorded| recorded.event))
    }

    fn recorded_event_for(
        &self,
        guarded: &GuardedBackend,
        number: u64,
    ) -> Result<Option<RecordedEvent>> {
        // A shared stream is usually idle when its ticket is asked for, and a query of the stream
        // shows that several times sooner than an event does.
        if self.is_shared() && self.covered.load(Ordering::Acquire) < number {
            self.advance_if_idle(guarded)?;
        }
        while !self.has_completed(number) {
            self.record_event(guarded, number)?;
            match self.covering(number) {
                Some(recorded) => return Ok(Some(recorded)),
                // The stream was dropped when no event could be recorded any more.
                None if guarded.gate.is_closed() && !self.has_completed(number) => {
                    return guarded.check().and(Err(Error::Closed));
                }
                None if self.is_capturing(guarded)? => return Err(self.capture_error()),
                None => guarded.check()?,
            }
        }
        Ok(None)
    }

    fn advance(&self, number: u64) {
        debug_assert!(number <= self.latest());
        self.completed.fetch_max(number, Ordering::AcqRel);
        let state = &mut *self.state.lock();
        let passed = state
            .events
            .partition_point(|recorded| recorded.number <= number);
        (state.spare_events).extend(state.events.drain(..passed).map(|recorded| recorded.event));
    }

    fn advance_if_idle(&self, guarded: &GuardedBackend) -> Result<()> {
        let number = self.latest();
        if !self.has_completed(number) && self.query_idle(guarded)? == Some(true) {
            self.advance(number);
        }
        Ok(())
    }

    /// Asks the driver whether the stream is idle. `None` means that only an event can tell.
    fn query_idle(&self, guarded: &GuardedBackend) -> Result<Option<bool>> {
        match self.attached.enter() {
            Ok(_) if self.is_capturing(guarded)? => Ok(Some(false)),
            // SAFETY: the stream is attached.
            Ok(_attached) => guarded.call(|backend| unsafe { backend.stream_idle(self.raw) }),
            Err(_) => Ok(None),
        }
    }

    /// Whether this shared stream may well be idle, but only the event for `number` can show that.
    pub fn awaits_only_an_event(&self, guarded: &GuardedBackend, number: u64) -> Result<bool> {
        let is_covered = self.covered.load(Ordering::Acquire) >= number;
        Ok(self.is_shared() && is_covered && self.query_idle(guarded)?.is_none())
    }

    /// Learns how far the stream has come, in a logarithmic number of queries. Records nothing.
    pub fn refresh(&self, guarded: &GuardedBackend) -> Result<()> {
        if self.covered.load(Ordering::Acquire) < self.latest() {
            self.advance_if_idle(guarded)?;
        }
        // This is a binary search. The events from `unfinished` on are known not to be done. It tries
        // the newest event first, because that has usually completed.
        let mut unfinished = None;
        loop {
            let state = self.state.lock();
            let events = &state.events;
            let guess = match unfinished {
                None => events.len().checked_sub(1),
                Some(limit) => match events.partition_point(|recorded| recorded.number < limit) {
                    0 => None,
                    open => Some((open - 1) / 2),
                },
            };
            let Some(recorded) = guess.map(|index| events[index].clone()) else {
                return Ok(());
            };
            drop(state);
            // SAFETY: events are destroyed only after the back end is closed to calls.
            if guarded.call(|backend| unsafe { backend.event_done(*recorded.event) })? {
                self.advance(recorded.number);
                unfinished.get_or_insert(0);
            } else {
                unfinished = Some(recorded.number);
            }
        }
    }

    /// Whether `number` has completed, for a caller that needs it to. Blocks for at most `timeout`.
    fn demand(&self, guarded: &GuardedBackend, number: u64, timeout: Duration) -> Result<bool> {
        let Some(recorded) = self.recorded_event_for(guarded, number)? else {
            return Ok(true);
        };
        // SAFETY: events are destroyed only after the back end is closed to calls.
        let done =
            guarded.call(|backend| unsafe { backend.wait_event(*recorded.event, timeout) })?;
        if done {
            self.advance(recorded.number);
        }
        Ok(done)
    }

    pub fn poll(&self, guarded: &GuardedBackend, number: u64) -> Result<bool> {
        let covered = self.covered.load(Ordering::Acquire);
        if !self.has_completed(number) && covered < number {
            // Each poll of a shared stream has a new ticket, and must not add an event each time.
            if self.is_shared() && !self.demand(guarded, covered, Duration::ZERO)? {
                return Ok(false);
            }
            self.advance_if_idle(guarded)?;
            if !self.has_completed(number) && self.is_capturing(guarded)? {
                return Ok(false);
            }
        }
        self.demand(guarded, number, Duration::ZERO)
    }

    pub fn wait(&self, guarded: &GuardedBackend, number: u64, waiter: &mut Waiter) -> Result<()> {
        while !self.demand(guarded, number, WAIT_SLICE)? {
            waiter.pause()?;
        }
        Ok(())
    }

    /// Drops the values that completed operations kept.
    pub fn drop_kept(&self) {
        if !self.pending.is_empty() {
            for kept in self.pending.take_kept(|number| self.has_completed(number)) {
                sync::run_callback(|| drop(kept));
            }
        }
    }

    /// Learns how far the stream has come, and records an event so that the rest can be learnt later.
    pub fn refresh_and_record(&self, guarded: &GuardedBackend) -> Result<()> {
        self.refresh(guarded)?;
        self.record_event(guarded, self.latest())
    }

    /// Like [`refresh_and_record`](Self::refresh_and_record), but records an event only where nothing
    /// else could ever show that the stream is idle, and only one at a time.
    pub fn refresh_and_record_if_needed(&self, guarded: &GuardedBackend) -> Result<()> {
        self.refresh(guarded)?;
        let has_no_event = self.has_completed(self.covered.load(Ordering::Acquire));
        if !self.is_idle() && has_no_event && self.query_idle(guarded)?.is_none() {
            self.record_event(guarded, self.latest())?;
            self.refresh(guarded)?;
        }
        Ok(())
    }

    /// Covers all work so far with an event, and never touches the raw stream again.
    pub fn detach(&self, guarded: &GuardedBackend) {
        let last = self.final_ticket();
        let _ = self.advance_if_idle(guarded);
        if let Err(error) = self.recorded_event_for(guarded, last)
            && !guarded.gate.is_closed()
        {
            // Without that event the stream's work can never be known to have completed.
            guarded.note(Error::fault(0, error.to_string()));
        }
        self.attached.close();
        while !self.attached.is_empty() {
            sync::yield_now();
        }
    }

    /// Gives up every event. The timeline must be idle and take no more work.
    pub fn take_events(&self) -> Vec<Arc<RawEvent>> {
        let state = &mut *self.state.lock();
        let recorded = state.events.drain(..).map(|recorded| recorded.event);
        recorded.chain(state.spare_events.drain(..)).collect()
    }
}
