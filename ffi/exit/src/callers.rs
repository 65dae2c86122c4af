//! The threads that have called the plugin, so that exit can wait for them to leave libgomp.
//!
//! A thread that takes libgomp's device lock after the device has been finalised crashes there. The
//! plugin cannot see a thread between two entry points, so exit waits until each thread has either
//! been stopped at a launch, or has slept for a while without calling the plugin.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{last_thread, state, thread};

/// A sleeping thread that has not called for this long is taken to be outside libgomp.
const IDLE_AFTER: Duration = Duration::from_millis(20);
/// Exit waits no longer than this for threads that keep calling and never become idle.
const LONGEST_WAIT: Duration = Duration::from_millis(300);
/// A call that lasts this long is probably starting a device or linking an image. Exit waits for it
/// until the deadline, because the driver must not shut down under it.
const LONG_CALL: Duration = Duration::from_millis(100);

/// The record of one thread, which only that thread writes.
#[derive(Default)]
struct Caller {
    thread: i32,
    /// How often the thread has entered or left the plugin.
    calls: AtomicU64,
    /// How many entry points it is inside.
    depth: AtomicU32,
    /// The depth of the entry point that [`bound_this_call`] was called in, or 0.
    bounded_depth: AtomicU32,
    /// The depth at which it last called `exit`. Those entry points never return.
    depth_at_exit: AtomicU32,
    stopped: AtomicBool,
}

static CALLERS: Mutex<Vec<Arc<Caller>>> = Mutex::new(Vec::new());

thread_local! {
    /// A plain pointer, because exit handlers run after thread-local destructors.
    static ME: Cell<*const Caller> = const { Cell::new(std::ptr::null()) };
}

fn callers() -> MutexGuard<'static, Vec<Arc<Caller>>> {
    CALLERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This thread's record, if it has called the plugin. The reference must stay on this thread.
fn me() -> Option<&'static Caller> {
    // SAFETY: `CALLERS` keeps the record for as long as this thread exists.
    unsafe { ME.get().as_ref() }
}

#[cold]
fn register() {
    let me = Arc::new(Caller {
        thread: thread::id(),
        ..Caller::default()
    });
    ME.set(Arc::as_ptr(&me));
    last_thread::count_this_thread();
    let mut callers = callers();
    if callers.len() == callers.capacity() {
        callers.retain(|caller| caller.stopped.load(Relaxed) || thread::exists(caller.thread));
        let left = callers.len();
        callers.reserve(left);
    }
    callers.push(me);
}

/// For a child that may go on to start a device. The forking thread has a new number there, and its
/// old record would be freed as that of a thread which has ended.
pub fn forget_parents_threads() {
    ME.set(std::ptr::null());
    last_thread::forget_parents_threads();
}

fn change_depth(change: i32) {
    if let Some(me) = me() {
        let depth = me.depth.load(Relaxed).saturating_add_signed(change);
        me.depth.store(depth, Relaxed);
        me.calls.store(me.calls.load(Relaxed) + 1, Relaxed);
        if depth < me.bounded_depth.load(Relaxed) {
            me.bounded_depth.store(0, Relaxed);
            state::BOUNDED_CALL.clear();
        }
    }
}

/// Marks this thread as inside the plugin until the result is dropped.
#[must_use]
pub fn enter() -> impl Sized {
    if me().is_none() && !state::is_forked() {
        register();
    }
    change_depth(1);
    scopeguard::guard((), |()| leave())
}

/// Ends an [`enter`] whose result was forgotten, for callers in C.
pub fn leave() {
    change_depth(-1);
}

/// Whether this thread has called the plugin, and is not inside it now.
pub fn is_in_program() -> bool {
    me().is_some_and(|me| me.depth.load(Relaxed) == 0)
}

/// Whether this thread is inside one of the plugin's entry points.
pub fn is_in_plugin() -> bool {
    me().is_some_and(|me| me.depth.load(Relaxed) > 0)
}

/// Tells the watchdog that the entry point which the exiting thread is in must end soon after the
/// deadline.
pub fn bound_this_call() {
    if let Some(me) = me().filter(|me| me.depth.load(Relaxed) > 0) {
        me.bounded_depth.store(me.depth.load(Relaxed), Relaxed);
        state::BOUNDED_CALL.set_now();
    }
}

/// Whether any other thread is inside the plugin.
pub fn others_are_in_plugin() -> bool {
    others().iter().any(|other| other.depth.load(Relaxed) > 0)
}

/// Asks about the threads that have called the plugin, without waiting for a lock or allocating.
fn any_caller(test: impl Fn(&Caller) -> bool) -> bool {
    (CALLERS.try_lock()).is_ok_and(|callers| callers.iter().any(|caller| test(caller)))
}

/// Whether a thread whose number passes the test is inside the plugin.
pub fn any_in_plugin(test: impl Fn(i32) -> bool) -> bool {
    any_caller(|it| test(it.thread) && it.depth.load(Relaxed) > 0 && it.is_alive())
}

/// Records that the entry points which this thread is inside have been interrupted by `exit`.
pub fn note_exit() {
    me().inspect(|me| me.depth_at_exit.store(me.depth.load(Relaxed), Relaxed));
}

/// A number for the entry point that an exit handler on this thread is inside, if there is one.
pub fn call_of_handler(exiting: i32) -> Option<u64> {
    let callers = CALLERS.try_lock().ok()?;
    let it = callers.iter().rfind(|caller| caller.thread == exiting)?;
    (it.depth.load(Relaxed) > it.depth_at_exit.load(Relaxed)).then(|| it.calls.load(Relaxed))
}

/// Whether [`stop`] has been called by a thread whose number passes the test.
pub fn any_stopped(test: impl Fn(i32) -> bool) -> bool {
    any_caller(|caller| caller.stopped.load(Relaxed) && test(caller.thread))
}

/// Ends the calling thread, and tells exit not to wait for it.
pub fn stop() -> ! {
    std::mem::forget(enter());
    me().inspect(|me| me.stopped.store(true, Relaxed));
    thread::stop()
}

impl Caller {
    fn is_alive(&self) -> bool {
        !self.stopped.load(Relaxed) && thread::exists(self.thread)
    }
}

fn others() -> Vec<Arc<Caller>> {
    let mut callers = callers().clone();
    callers.retain(|caller| Arc::as_ptr(caller) != ME.get() && caller.is_alive());
    callers
}

pub fn count_others() -> usize {
    others().len()
}

/// Waits until each other thread has stopped or seems to be outside libgomp.
pub fn wait_until_idle() {
    // For each thread, its count of calls and when that last changed.
    let mut seen = BTreeMap::new();
    let mut started = Instant::now();
    while started.elapsed() < LONGEST_WAIT {
        let mut all_idle = true;
        for caller in others() {
            let now = (caller.calls.load(Relaxed), Instant::now());
            let last = seen.entry(caller.thread).or_insert(now);
            if last.0 != now.0 {
                *last = now;
            }
            let (silent, is_inside) = (last.1.elapsed(), caller.depth.load(Relaxed) > 0);
            if is_inside && silent >= LONG_CALL && !state::DEADLINE.passed_by(Duration::ZERO) {
                started = now.1;
            }
            all_idle &= !is_inside && silent >= IDLE_AFTER && !thread::is_runnable(caller.thread);
        }
        if all_idle {
            return;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}
