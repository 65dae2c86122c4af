//! The end of a device.
//!
//! Fini closes the device to new work, and waits for the active maps until its deadline. If all work
//! has completed by then, it frees everything. Otherwise it frees nothing, because unfinished work
//! may use any untracked map, and the driver's free would wait for that work.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::collect::Collector;
use crate::config::FiniPolicy;
use crate::error::{BusyStream, Error, Result};
use crate::hal::DevicePtr;
use crate::sys::deadline::back_off;
use crate::sys::gate::Gate;
use crate::sys::sync::{self, Arc, AtomicBool, Mutex, Ordering, ThreadId, rank};
use crate::track::{Streams, Ticket};
use crate::transfer::Transfers;

/// How long past the deadline fini waits for other threads to leave calls that do not block.
const GRACE: Duration = Duration::from_millis(200);

/// What fini found and did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FiniReport {
    /// Maps with unfinished uses when fini began: `drained + abandoned`.
    pub active: u64,
    /// Those whose work completed.
    pub drained: u64,
    /// Those whose work did not. They are never freed or reused.
    pub abandoned: u64,
    /// The bytes of the abandoned maps.
    pub abandoned_bytes: u64,
    /// Maps that were idle and had never been released.
    pub never_freed: u64,
    /// Their bytes.
    pub never_freed_bytes: u64,
    /// The streams whose work was left unfinished.
    pub abandoned_streams: Vec<BusyStream>,
    /// The device's fault, or else the error that cut the drain short.
    pub error: Option<Error>,
}

/// The maps of a device at one moment.
#[derive(Default)]
struct MapCounts {
    /// The active maps by address, each with the tickets that it waits for.
    active: FxHashMap<DevicePtr, Arc<[Ticket]>>,
    active_bytes: u64,
    idle: u64,
    idle_bytes: u64,
}

enum Phase {
    Open,
    /// The process is exiting, and this count was taken as it began to.
    Exiting(MapCounts),
    /// This thread is draining.
    Closing(ThreadId),
    /// This thread has its report, and is waiting for other threads to leave before it frees.
    Freeing(ThreadId, FiniReport),
    Closed(FiniReport),
}

/// How far a device has come towards its end.
pub(crate) struct FiniState {
    streams: Arc<Streams>,
    collector: Arc<Collector>,
    transfers: Arc<Transfers>,
    /// The id of the process that opened the device.
    process: u32,
    phase: Mutex<Phase, { rank::FINI_PHASE }>,
    /// A download held staging memory at fini, so the back end is closed when the device is dropped.
    closes_late: AtomicBool,
    /// The deadline passed during a drain.
    timed_out: AtomicBool,
}

fn timeout(policy: FiniPolicy) -> Option<Duration> {
    match policy {
        FiniPolicy::Drain(timeout) => timeout,
        FiniPolicy::Abandon => Some(Duration::ZERO),
    }
}

impl FiniState {
    pub fn new(collector: Arc<Collector>, transfers: Arc<Transfers>) -> Self {
        Self {
            streams: collector.streams.clone(),
            collector,
            transfers,
            process: std::process::id(),
            phase: Mutex::new(Phase::Open),
            closes_late: AtomicBool::new(false),
            timed_out: AtomicBool::new(false),
        }
    }

    /// A forked child has none of the parent's threads, and must leave its device alone.
    pub fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }

    /// Makes sure that no part of the device is ever dropped.
    fn leak(&self) {
        std::mem::forget((self.collector.clone(), self.transfers.clone()));
    }

    fn count_maps(&self) -> MapCounts {
        let mut counts = MapCounts::default();
        self.collector.for_each_map(|map, uses| {
            if map.active {
                counts.active.insert(map.address, uses.clone());
                counts.active_bytes += map.size;
            } else {
                counts.idle += 1;
                counts.idle_bytes += map.size;
            }
        });
        counts
    }

    pub fn begin_exit(&self, policy: FiniPolicy) {
        if self.is_forked() {
            return;
        }
        sync::forget_held_locks();
        match *self.phase.lock() {
            Phase::Open => self.streams.deadline.exempt(Some(ThreadId::current())),
            _ => return,
        }
        self.streams.deadline.shorten(timeout(policy));
        self.transfers.downloads.cancel_conditional();
        let counts = self.count_maps();
        let mut phase = self.phase.lock();
        if matches!(*phase, Phase::Open) {
            *phase = Phase::Exiting(counts);
        }
    }

    /// Waits for all work so far, until the deadline.
    pub fn drain(&self) -> Result<()> {
        let drained = self.wait_for_all_streams();
        (self.timed_out).fetch_or(drained == Err(Error::Interrupted), Ordering::AcqRel);
        drained
    }

    fn wait_for_all_streams(&self) -> Result<()> {
        let tickets = self.streams.tickets_for_all_work();
        // Polling records an event on every stream now, so that one slow stream does not hide the
        // progress of the others.
        self.streams.poll_all(&tickets)?;
        let mut waiter = self.streams.deadline.strict_waiter();
        for ticket in tickets {
            if !ticket.is_known_complete() {
                waiter.pause()?;
                (ticket.timeline).wait(&self.streams.guarded, ticket.number, &mut waiter)?;
            }
        }
        Ok(())
    }

    pub fn fini(&self, policy: FiniPolicy) -> FiniReport {
        if self.is_forked() {
            self.leak();
            return FiniReport::default();
        }
        self.streams.deadline.shorten(timeout(policy));
        let mut phase = self.phase.lock();
        let at_exit = match &mut *phase {
            Phase::Open => None,
            Phase::Exiting(counts) => Some(std::mem::take(counts)),
            Phase::Closing(_) | Phase::Freeing(..) | Phase::Closed(_) => {
                drop(phase);
                return self.follow_other_fini();
            }
        };
        *phase = Phase::Closing(ThreadId::current());
        drop(phase);
        // Callbacks run on this thread from here on, and their waits end at the deadline too.
        self.streams.deadline.exempt(None);
        let report = self.close(policy, at_exit);
        *self.phase.lock() = Phase::Closed(report.clone());
        report
    }

    /// The report of the fini that came first. From inside that one, or if it is stuck, the report
    /// of abandoning everything.
    fn follow_other_fini(&self) -> FiniReport {
        let me = ThreadId::current();
        // The first fini waits for callbacks to return before it frees.
        let is_awaited =
            self.collector.callbacks.is_running_here() || self.collector.worker.is_this_thread();
        self.wait_with_grace(2 * GRACE, || match *self.phase.lock() {
            Phase::Closing(by) => by == me,
            Phase::Freeing(by, _) => by == me || is_awaited,
            _ => true,
        });
        if let Phase::Freeing(_, report) | Phase::Closed(report) = &*self.phase.lock() {
            return report.clone();
        }
        let now = self.count_maps();
        self.report(&now, &now, None)
    }

    /// Waits for `done` until `grace` after the deadline, or after now if that is later.
    fn wait_with_grace(&self, grace: Duration, done: impl Fn() -> bool) -> bool {
        let started = Instant::now();
        while !done() {
            if (self.streams.deadline.time())
                .is_some_and(|time| time.max(started).elapsed() > grace)
            {
                return false;
            }
            back_off(started.elapsed());
        }
        true
    }

    /// Waits for other threads to leave a closed gate. At exit it does not wait for the deadline,
    /// because a signal handler may have called `exit` from inside the gate, on this very thread.
    fn wait_until_empty(&self, gate: &Gate, is_exiting: bool) -> bool {
        let started = Instant::now();
        let gives_up = || is_exiting && started.elapsed() > GRACE;
        self.wait_with_grace(GRACE, || gate.is_empty() || gives_up()) && gate.is_empty()
    }

    fn close(&self, policy: FiniPolicy, at_exit: Option<MapCounts>) -> FiniReport {
        self.streams.submissions.close();
        let quiet = self.wait_until_empty(&self.streams.submissions, at_exit.is_some());
        for timeline in self.streams.timelines().iter() {
            timeline.final_ticket();
        }
        let (is_exiting, mut before) = (at_exit.is_some(), self.count_maps());
        if let Some(mut earlier) = at_exit {
            // The report covers the maps that were active when the process began to exit, and those
            // that its exit handlers have made active since.
            if earlier.active.len() < before.active.len() {
                (earlier.idle, earlier.idle_bytes) = (before.idle, before.idle_bytes);
            }
            earlier.active.extend(before.active);
            before = earlier;
        }
        let draining = policy != FiniPolicy::Abandon;
        let error = draining.then(|| self.drain().err()).flatten();
        let after = self.count_maps();
        if draining && !is_exiting {
            let _ = self.transfers.downloads.complete_finished();
        }
        self.transfers.downloads.cancel_all();
        let _ = self.streams.guarded.call(|backend| backend.flush_output());
        let mut report = self.report(&before, &after, error);
        if is_exiting {
            self.excuse_missing_driver(&mut report, draining);
            if report.abandoned_streams.is_empty() && self.other_work_is_left() == Ok(true) {
                let (name, labels) = ("a stream of the program's own".into(), Vec::new());
                report.abandoned_streams.push(BusyStream { name, labels });
            }
        }
        *self.phase.lock() = Phase::Freeing(ThreadId::current(), report.clone());

        let deadline = self.streams.deadline.time();
        let stopped =
            (self.collector.worker).stop(deadline.map(|time| time.max(Instant::now()) + GRACE));
        self.transfers.threads.stop();
        self.streams.guarded.gate.close();
        let returned =
            self.wait_with_grace(GRACE, || !self.collector.callbacks.is_running_elsewhere());
        self.collector.callbacks.close();
        let alone = quiet
            && stopped
            && returned
            && self.wait_until_empty(&self.streams.guarded.gate, is_exiting);
        if alone && report.abandoned_streams.is_empty() && self.streams.guarded.check().is_ok() {
            self.free_everything();
        } else {
            // Unfinished work may use any map, event or kept value, and freeing on a GPU would wait
            // for it. So all of it is leaked, the back end included.
            self.streams.guarded.backend.abandon();
            self.leak();
        }
        report
    }

    /// Before fini at exit, the driver may have shut down or the program may have reset the device.
    /// Neither is a fault, and no work is running afterwards. So only the work that an earlier drain
    /// gave up on, or that the policy says not to wait for, counts as abandoned.
    fn excuse_missing_driver(&self, report: &mut FiniReport, draining: bool) {
        let backend = &self.streams.guarded.backend;
        let has_gone = report.error.take_if(|error| backend.means_shutdown(error));
        if has_gone.is_some() && draining && !self.timed_out.load(Ordering::Acquire) {
            (report.drained, report.abandoned, report.abandoned_bytes) = (report.active, 0, 0);
            report.abandoned_streams.clear();
        }
    }

    /// Waits until the deadline for work on streams that offmap does not know, and returns whether
    /// any is left. The driver's free would wait for it without limit.
    fn other_work_is_left(&self) -> Result<bool> {
        let guarded = &self.streams.guarded;
        let event = guarded.call(|backend| backend.create_event())?;
        scopeguard::defer!(guarded.spare_events.lock().push(Arc::new(event)));
        // SAFETY: the event is new, and no one else has it until this function returns.
        unsafe {
            let is_done = || guarded.call(|backend| backend.event_done(event)) != Ok(false);
            Ok(guarded.call(|backend| backend.record_all_work(event))?
                && !self.wait_with_grace(GRACE, is_done))
        }
    }

    /// Counts the drained maps by their tickets, and the abandoned ones from the allocator's records
    /// after the drain. The two add up to the active ones unless a map was lost track of.
    fn report(&self, before: &MapCounts, after: &MapCounts, error: Option<Error>) -> FiniReport {
        let drained = before.active.iter().filter(|(address, uses)| {
            !after.active.contains_key(address) && uses.iter().all(Ticket::is_known_complete)
        });
        // An operation that was still open when fini began may have named more maps since.
        let late = after
            .active
            .keys()
            .filter(|address| !before.active.contains_key(address));
        FiniReport {
            active: (before.active.len() + late.count()) as u64,
            drained: drained.count() as u64,
            abandoned: after.active.len() as u64,
            abandoned_bytes: after.active_bytes,
            never_freed: before.idle,
            never_freed_bytes: before.idle_bytes,
            abandoned_streams: self.streams.busy_streams(),
            error: (self.streams.guarded.check().err())
                .or(error.filter(|e| *e != Error::Interrupted)),
        }
    }

    /// All work has completed, and no other thread can reach the back end. Errors are of no use to
    /// anyone now: the driver may well have shut down first.
    fn free_everything(&self) {
        let backend = &*self.streams.guarded.backend;
        let allocator = &self.collector.allocator;
        // SAFETY: all work has completed, and `close` has closed and emptied both gates.
        unsafe { self.streams.destroy_all() };
        let [device, spill, staging] = allocator.all_segments();
        // SAFETY: no work is left, and with the gates closed none can name a map again.
        unsafe {
            device.free_all(backend);
            spill.free_all(backend);
        }
        while staging.free_idle(backend, u64::MAX).is_err() {}
        match staging.reserved() == 0 {
            // SAFETY: with the gates closed, this is the last call.
            true => unsafe { backend.close() },
            false => self.closes_late.store(true, Ordering::Release),
        }
    }
}

impl Drop for FiniState {
    fn drop(&mut self) {
        // A download holds its device, so none is left.
        if self.closes_late.load(Ordering::Acquire) {
            let staging = &self.collector.allocator.staging.segments;
            // SAFETY: no chunk is left, and nothing can take one any more.
            unsafe { staging.free_all(&*self.streams.guarded.backend) };
            // SAFETY: nothing else refers to the back end any more.
            unsafe { self.streams.guarded.backend.close() };
        }
    }
}
