//! The collector's thread. It starts at first need, and sleeps while it has nothing to watch.

use std::collections::{BTreeMap, VecDeque};
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use crossbeam_channel::TryRecvError;

use crate::error::{Error, Result};
use crate::memory::{Allocator, TICKS_PER_TIMEOUT};
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::deadline::back_off;
use crate::sys::sync::{Arc, AtomicBool, Mutex, Ordering, ThreadId, run_callback};
use crate::sys::thread::Thread;
use crate::track::{GuardedBackend, Ticket};

const STACK_BYTES: usize = 8 << 20;
/// How often it looks whether memory over the cache limit can be given back.
const TRIM_PERIOD: Duration = Duration::from_millis(5);
/// This keeps the time of the next tick from overflowing, whatever the setting.
const MAX_TICK_PERIOD: Duration = Duration::from_secs(1 << 30);
/// For this long after the last request or delivery, it polls without sleeping.
const EAGER: Duration = Duration::from_millis(10);

type Callback = Box<dyn FnOnce(Result<()>) + Send>;
/// A callback that never runs is leaked, since unfinished work may be using what it owns.
type Notify = ManuallyDrop<Callback>;

enum Request {
    Notify(Ticket, Notify),
    Trim,
    Decay,
}

struct Running {
    requests: Sender<Request>,
    /// Disconnects when the thread ends.
    ended: crossbeam_channel::Receiver<()>,
    thread: Thread,
}

/// What the thread and its owner both see.
struct Shared {
    allocator: Arc<Allocator>,
    /// Set while the thread runs.
    thread: Mutex<Option<ThreadId>>,
    is_trimming: AtomicBool,
    is_decaying: AtomicBool,
    /// The time between two ticks of the decay, or `None` if the cache does not decay.
    tick_period: Option<Duration>,
}

pub(crate) struct Worker {
    running: Mutex<Option<Running>>,
    shared: Arc<Shared>,
}

impl Worker {
    pub fn new(allocator: Arc<Allocator>, cache_timeout: Option<Duration>) -> Arc<Self> {
        let period =
            |timeout: Duration| (timeout / TICKS_PER_TIMEOUT).clamp(TRIM_PERIOD, MAX_TICK_PERIOD);
        let worker = Arc::new(Self {
            running: Mutex::default(),
            shared: Arc::new(Shared {
                allocator,
                thread: Mutex::default(),
                is_trimming: AtomicBool::new(false),
                is_decaying: AtomicBool::new(false),
                tick_period: cache_timeout.map(period),
            }),
        });
        let weak = Arc::downgrade(&worker);
        let start_decay = move || drop(weak.upgrade().inspect(|worker| worker.start_decay()));
        (worker.shared.allocator.staging.on_idle).get_or_init(|| Box::new(start_decay));
        worker
    }

    pub fn notify(&self, ticket: Ticket, callback: Callback) -> Result<()> {
        self.send(Request::Notify(ticket, ManuallyDrop::new(callback)))
    }

    pub fn is_this_thread(&self) -> bool {
        *self.shared.thread.lock() == Some(ThreadId::current())
    }

    pub fn is_trimming(&self) -> bool {
        self.shared.is_trimming.load(Ordering::SeqCst)
    }

    /// Has the thread keep trying to give back the memory that is over the cache limit.
    pub fn trim_to_limit(&self) {
        self.request_once(&self.shared.is_trimming, Request::Trim);
    }

    /// Has the thread age the cache until no unused memory is left.
    #[inline]
    pub fn start_decay(&self) {
        if self.shared.tick_period.is_some() && !self.shared.is_decaying.load(Ordering::SeqCst) {
            self.request_once(&self.shared.is_decaying, Request::Decay);
        }
    }

    fn request_once(&self, is_requested: &AtomicBool, request: Request) {
        if !is_requested.swap(true, Ordering::SeqCst) && self.send(request).is_err() {
            is_requested.store(false, Ordering::SeqCst);
        }
    }

    fn send(&self, request: Request) -> Result<()> {
        let mut running = self.running.lock();
        // This is checked under the lock, so that no thread starts after `stop`.
        if self.shared.allocator.streams.submissions.is_closed() {
            return Err(Error::Closed);
        }
        let running = match &mut *running {
            Some(running) => running,
            none => none.insert(start(self.shared.clone())?),
        };
        let is_sent = running.requests.send(request);
        is_sent.then_some(()).ok_or(Error::Closed)
    }

    /// Has the thread deliver what has completed and end. Returns whether it did so by `deadline`.
    pub fn stop(&self, deadline: Option<Instant>) -> bool {
        let Some(running) = self.running.lock().take() else {
            return true;
        };
        drop(running.requests);
        if self.is_this_thread() {
            return true;
        }
        let started = Instant::now();
        while running.ended.try_recv() == Err(TryRecvError::Empty) {
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return false;
            }
            back_off(started.elapsed());
        }
        running.thread.join();
        true
    }
}

fn start(shared: Arc<Shared>) -> Result<Running> {
    let (requests, inbox) = channel();
    let (alive, ended) = crossbeam_channel::bounded(0);
    let thread = crate::sys::thread::spawn(c"offmap-collect", STACK_BYTES, move || {
        let _alive = alive;
        *shared.thread.lock() = Some(ThreadId::current());
        serve(&shared, &inbox);
        *shared.thread.lock() = None;
    })?;
    Ok(Running {
        requests,
        ended,
        thread,
    })
}

fn serve(shared: &Shared, inbox: &Receiver<Request>) {
    let mut watched = Watched::default();
    let mut last_activity = Instant::now();
    let (mut next_trim, mut next_tick) = (None::<Instant>, None::<Instant>);
    let after = |period: Option<Duration>| period.map(|period| Instant::now() + period);
    loop {
        let quiet = last_activity.elapsed();
        let request = match next_trim.into_iter().chain(next_tick).min() {
            _ if !watched.is_empty() && quiet < EAGER => {
                std::thread::yield_now();
                inbox.try_receive()
            }
            _ if !watched.is_empty() => {
                inbox.receive_within((quiet / 200).min(Duration::from_millis(1)))
            }
            Some(time) => inbox.receive_within(time.saturating_duration_since(Instant::now())),
            None => inbox.receive().ok_or(TryRecvError::Disconnected),
        };
        let stopping = matches!(request, Err(TryRecvError::Disconnected));
        for request in request
            .into_iter()
            .chain(std::iter::from_fn(|| inbox.try_receive().ok()))
        {
            last_activity = Instant::now();
            match request {
                Request::Notify(ticket, callback) => watched.add(ticket, callback),
                Request::Trim => next_trim = after(Some(TRIM_PERIOD)),
                Request::Decay => next_tick = after(shared.tick_period),
            }
        }
        if watched.deliver(&shared.allocator.streams.guarded) {
            last_activity = Instant::now();
        }
        if stopping {
            return;
        }
        if next_trim.is_some_and(|time| time <= Instant::now()) {
            // Cleared first, so that a release which comes after this look asks again.
            shared.is_trimming.store(false, Ordering::SeqCst);
            let again = shared.allocator.trim_to_limit() == Ok(false);
            shared.is_trimming.fetch_or(again, Ordering::SeqCst);
            next_trim = after(again.then_some(TRIM_PERIOD));
        }
        if next_tick.is_some_and(|time| time <= Instant::now()) {
            let is_working = tick(&shared.allocator);
            shared.is_decaying.store(false, Ordering::SeqCst);
            let again = is_working && shared.allocator.may_decay();
            shared.is_decaying.fetch_or(again, Ordering::SeqCst);
            next_tick = after(shared.tick_period.filter(|_| again));
            // Other processes may have filled the device since, which lowers the cache limit.
            if is_working && shared.allocator.pools.is_over_limit() {
                next_trim = next_trim.or(Some(Instant::now()));
            }
        }
    }
}

/// One step of the decay. Returns whether the device still works.
fn tick(allocator: &Allocator) -> bool {
    let streams = &allocator.streams;
    // Completed copies still hold their staging memory.
    for timeline in streams.active().iter().filter(|t| !t.pending.is_empty()) {
        let _ = timeline.refresh_and_record_if_needed(&streams.guarded);
        timeline.drop_kept();
    }
    // The next tick tries again after any error but a fault.
    let _ = allocator.tick();
    streams.check_open().is_ok()
}

/// Callbacks by stream, in order, so that only the first of each stream is polled.
#[derive(Default)]
struct Watched(BTreeMap<u64, VecDeque<(Ticket, Notify)>>);

impl Watched {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, ticket: Ticket, callback: Notify) {
        let queue = self.0.entry(ticket.timeline.id).or_default();
        // A future may ask about an older ticket than those watched so far.
        let place = queue.partition_point(|(earlier, _)| earlier.number <= ticket.number);
        queue.insert(place, (ticket, callback));
    }

    /// Runs the callbacks whose work has completed or failed. Returns whether there were any.
    fn deliver(&mut self, guarded: &GuardedBackend) -> bool {
        let mut any = false;
        self.0.retain(|_, queue| {
            while let Some((ticket, _)) = queue.front() {
                let outcome = match ticket.timeline.poll(guarded, ticket.number) {
                    Ok(true) => Ok(()),
                    Err(fault @ Error::Fault { .. }) => Err(fault),
                    Ok(false) | Err(_) => break,
                };
                if let Some((_, callback)) = queue.pop_front() {
                    run_callback(|| ManuallyDrop::into_inner(callback)(outcome));
                    any = true;
                }
            }
            !queue.is_empty()
        });
        any
    }
}
