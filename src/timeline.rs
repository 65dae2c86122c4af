//! Per stream, a ticket for each submitted operation and a mark of what has completed.
//!
//! An operation takes its ticket after its driver call has returned. So an event recorded after
//! reading ticket `n` covers every ticket up to `n`, and submitting needs no lock around the call.

use std::collections::VecDeque;
use std::time::Duration;

use crate::backend::{RawEvent, RawStream};
use crate::backlog::Backlog;
use crate::error::{BusyStream, Error, Result};
use crate::gate::Gate;
use crate::link::Link;
use crate::patience::Patience;
use crate::sync::{self, Arc, AtomicBool, AtomicU64, Mutex, Ordering};

/// The distinct labels that a stream remembers.
const LABELS: usize = 8;
/// Marks are polled whenever this many more have piled up.
const MARKS_PER_POLL: usize = 64;
/// The longest that a back end blocks before the deadline is looked at.
const WAIT_SLICE: Duration = Duration::from_millis(2);

/// Work that has no ticket may be on the stream.
const SHARED: u64 = 1 << 63;
/// The last horizon has been taken, and the stream cannot be shared again.
const FINAL: u64 = 1 << 62;
const NUMBER: u64 = FINAL - 1;

/// A place in a stream's work: an operation, and everything submitted before it.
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

/// Whose stream it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Created,
    Adopted,
    Default,
}

/// An event that covers the tickets up to `number`. A thread that is using the event holds a clone
/// of the `Arc`, and the event is not recorded again while one exists.
#[derive(Clone)]
struct Mark {
    number: u64,
    event: Arc<RawEvent>,
}

#[derive(Default)]
struct State {
    /// In order of their numbers.
    marks: VecDeque<Mark>,
    spare_events: VecDeque<Arc<RawEvent>>,
    /// Each with the last ticket that bore it, the latest last.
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
    pub backlog: Backlog,
    /// Closed once the owner has let go of the stream. Only events are used after that.
    attached: Gate,
    /// The latest ticket with the flags `SHARED` and `FINAL`. They are one word so that no horizon
    /// is issued after the last, when no event could cover it.
    submitted: AtomicU64,
    marked: AtomicU64,
    completed: AtomicU64,
    /// Something waits for the latest ticket, which should be marked before more work follows it.
    mark_wanted: AtomicBool,
    state: Mutex<State>,
}

impl Timeline {
    pub fn new(device: u64, id: u64, name: String, raw: RawStream, origin: Origin) -> Self {
        Self {
            device,
            id,
            name,
            raw,
            origin,
            backlog: Backlog::default(),
            attached: Gate::default(),
            submitted: AtomicU64::new(if origin == Origin::Created { 0 } else { SHARED }),
            marked: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            mark_wanted: AtomicBool::new(false),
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
    }

    /// Applies `change` to `submitted`, and returns the latest ticket after it.
    fn update(&self, change: impl Fn(u64) -> Option<u64>) -> u64 {
        let before = (self.submitted).fetch_update(Ordering::AcqRel, Ordering::Acquire, &change);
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
        (self.submitted.fetch_add(1, Ordering::AcqRel) + 1) & NUMBER
    }

    /// The ticket of the last operation submitted through us.
    pub fn latest(&self) -> u64 {
        self.submitted.load(Ordering::Acquire) & NUMBER
    }

    /// A ticket that covers all work on the stream so far, whoever submitted it.
    pub fn horizon(&self) -> u64 {
        self.update(|word| (word & SHARED != 0).then_some(word + 1))
    }

    /// The last horizon: from here on, other people's work is no longer looked for.
    pub fn final_horizon(&self) -> u64 {
        self.update(|word| Some((word + u64::from(word & SHARED != 0)) & NUMBER | FINAL))
    }

    pub fn has_completed(&self, number: u64) -> bool {
        self.completed.load(Ordering::Acquire) >= number
    }

    /// Whether every ticket is known to have completed.
    pub fn is_settled(&self) -> bool {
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

    pub fn want_mark(&self) {
        self.mark_wanted.store(true, Ordering::Relaxed);
    }

    /// Called before an operation, so that what waits for earlier work need not wait for this too.
    pub fn mark_if_wanted(&self, link: &Link) -> Result<()> {
        if !self.mark_wanted.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.mark_wanted.store(false, Ordering::Relaxed);
        self.mark(link, self.latest())
    }

    /// Makes sure that an event covers ticket `number`, unless it has completed.
    pub fn mark(&self, link: &Link, number: u64) -> Result<()> {
        if self.has_completed(number) || self.marked.load(Ordering::Acquire) >= number {
            return Ok(());
        }
        let Ok(_attached) = self.attached.enter() else {
            return Ok(());
        };
        // Inside the gate until the event is back in a list, so that fini finds it.
        link.check()?;
        let _open = link.gate.enter()?;
        let event = self.spare_event(link)?;
        let number = self.latest();
        // SAFETY: the stream is attached, and no one else holds the event.
        let recorded = link.call(|backend| unsafe { backend.record_event(*event, self.raw) });
        let mut state = self.state.lock();
        if let Err(error) = recorded {
            state.spare_events.push_back(event);
            return Err(error);
        }
        let place = state.marks.partition_point(|mark| mark.number <= number);
        state.marks.insert(place, Mark { number, event });
        self.marked.fetch_max(number, Ordering::AcqRel);
        let piled_up = state.marks.len().is_multiple_of(MARKS_PER_POLL);
        drop(state);
        if piled_up { self.refresh(link) } else { Ok(()) }
    }

    fn spare_event(&self, link: &Link) -> Result<Arc<RawEvent>> {
        let unheld = |event: &Arc<RawEvent>| Arc::strong_count(event) == 1;
        let own = {
            let spares = &mut self.state.lock().spare_events;
            let found = spares.iter().position(unheld);
            found.and_then(|index| spares.remove(index))
        };
        match own.or_else(|| link.spare_events.lock().pop_if(|event| unheld(event))) {
            Some(event) => Ok(event),
            None => link.call(|backend| backend.create_event()).map(Arc::new),
        }
    }

    /// The first mark that covers `number`.
    fn covering(&self, number: u64) -> Option<Mark> {
        let marks = &self.state.lock().marks;
        marks
            .get(marks.partition_point(|mark| mark.number < number))
            .cloned()
    }

    /// The event to wait on for `number`, recorded if need be; `None` if it has completed.
    pub fn event_for(&self, link: &Link, number: u64) -> Result<Option<Arc<RawEvent>>> {
        Ok(self.mark_for(link, number)?.map(|mark| mark.event))
    }

    fn mark_for(&self, link: &Link, number: u64) -> Result<Option<Mark>> {
        // A horizon on a shared stream usually stands for no work at all, which a query finds out
        // several times sooner than an event does.
        if self.is_shared() && self.marked.load(Ordering::Acquire) < number {
            self.settle_if_idle(link)?;
        }
        while !self.has_completed(number) {
            self.mark(link, number)?;
            match self.covering(number) {
                Some(mark) => return Ok(Some(mark)),
                // The stream was dropped when no event could be recorded any more.
                None if link.gate.is_closed() && !self.has_completed(number) => {
                    return link.check().and(Err(Error::Closed));
                }
                None => link.check()?,
            }
        }
        Ok(None)
    }

    fn advance(&self, number: u64) {
        self.completed.fetch_max(number, Ordering::AcqRel);
        let state = &mut *self.state.lock();
        let passed = state.marks.partition_point(|mark| mark.number <= number);
        (state.spare_events).extend(state.marks.drain(..passed).map(|mark| mark.event));
    }

    fn settle_if_idle(&self, link: &Link) -> Result<()> {
        let number = self.latest();
        if !self.has_completed(number) && self.is_idle(link)? == Some(true) {
            self.advance(number);
        }
        Ok(())
    }

    /// `None` if only an event can tell.
    fn is_idle(&self, link: &Link) -> Result<Option<bool>> {
        match self.attached.enter() {
            // SAFETY: the stream is attached.
            Ok(_attached) => link.query(|backend| unsafe { backend.stream_idle(self.raw) }),
            Err(_) => Ok(None),
        }
    }

    /// Whether the horizon `number` may stand for no work at all, and only its event will show that.
    pub fn awaits_only_an_event(&self, link: &Link, number: u64) -> Result<bool> {
        let is_marked = self.marked.load(Ordering::Acquire) >= number;
        Ok(self.is_shared() && is_marked && self.is_idle(link)?.is_none())
    }

    /// Learns how far the stream has come, in a logarithmic number of queries. Records nothing.
    pub fn refresh(&self, link: &Link) -> Result<()> {
        if self.marked.load(Ordering::Acquire) < self.latest() {
            self.settle_if_idle(link)?;
        }
        // Marks from `unfinished` on are known not to be done. The newest is the best first guess.
        let mut unfinished = None;
        loop {
            let state = self.state.lock();
            let marks = &state.marks;
            let guess = match unfinished {
                None => marks.len().checked_sub(1),
                Some(limit) => match marks.partition_point(|mark| mark.number < limit) {
                    0 => None,
                    open => Some((open - 1) / 2),
                },
            };
            let Some(mark) = guess.map(|index| marks[index].clone()) else {
                return Ok(());
            };
            drop(state);
            // SAFETY: events are destroyed only after the link has closed.
            if link.query(|backend| unsafe { backend.event_done(*mark.event) })? {
                self.advance(mark.number);
                unfinished.get_or_insert(0);
            } else {
                unfinished = Some(mark.number);
            }
        }
    }

    /// Whether `number` has completed, for a caller that needs it to. Blocks for at most `timeout`.
    fn demand(&self, link: &Link, number: u64, timeout: Duration) -> Result<bool> {
        let Some(mark) = self.mark_for(link, number)? else {
            return Ok(true);
        };
        // SAFETY: events are destroyed only after the link has closed.
        let done = link.query(|backend| unsafe { backend.wait_event(*mark.event, timeout) })?;
        if done {
            self.advance(mark.number);
        }
        Ok(done)
    }

    pub fn poll(&self, link: &Link, number: u64) -> Result<bool> {
        let marked = self.marked.load(Ordering::Acquire);
        if !self.has_completed(number) && marked < number {
            // Each poll of a shared stream has a new horizon, and must not add an event each time.
            if self.is_shared() && !self.demand(link, marked, Duration::ZERO)? {
                return Ok(false);
            }
            self.settle_if_idle(link)?;
        }
        self.demand(link, number, Duration::ZERO)
    }

    pub fn wait(&self, link: &Link, number: u64, patience: &mut Patience) -> Result<()> {
        while !self.demand(link, number, WAIT_SLICE)? {
            patience.pause()?;
        }
        Ok(())
    }

    /// Covers all work so far with an event, and never touches the raw stream again.
    pub fn detach(&self, link: &Link) {
        let last = self.final_horizon();
        if let Err(error) = (self.settle_if_idle(link)).and_then(|()| self.mark(link, last))
            && !link.gate.is_closed()
        {
            // Without that event the stream's work can never be known to have completed.
            link.note(Error::fault(0, error.to_string()));
        }
        self.attached.close();
        while !self.attached.is_empty() {
            sync::yield_now();
        }
    }

    /// Gives up every event. The timeline must be settled and take no more work.
    pub fn take_events(&self) -> Vec<Arc<RawEvent>> {
        let state = &mut *self.state.lock();
        let marked = state.marks.drain(..).map(|mark| mark.event);
        marked.chain(state.spare_events.drain(..)).collect()
    }
}
