//! The threads that have called the plugin, so that exit can wait for them to leave libgomp.
//!
//! A thread that takes libgomp's device lock after the device has been finalised crashes there. The
//! plugin cannot see a thread between two entry points, so exit waits until each thread has either
//! been stopped at a launch, or has slept for a while without calling the plugin.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{state, thread};

/// A sleeping thread that has not called for this long is taken to be outside libgomp.
const IDLE_AFTER: Duration = Duration::from_millis(20);
/// Exit waits no longer than this for threads that never become idle.
const LONGEST_WAIT: Duration = Duration::from_millis(300);

/// The record of one thread, which only that thread writes.
#[derive(Default)]
pub struct Caller {
    thread: i32,
    /// How often the thread has entered or left the plugin.
    calls: AtomicU64,
    /// How many entry points it is inside.
    depth: AtomicU32,
    stopped: AtomicBool,
}

static CALLERS: Mutex<Vec<Arc<Caller>>> = Mutex::new(Vec::new());

thread_local! {
    /// A plain pointer, because exit handlers run after thread-local destructors.
    static ME: Cell<*const Caller> = const { Cell::new(std::ptr::null()) };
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
    let mut callers = CALLERS.lock().unwrap_or_else(PoisonError::into_inner);
    if callers.len() == callers.capacity() {
        callers.retain(|caller| thread::exists(caller.thread));
        let left = callers.len();
        callers.reserve(left);
    }
    callers.push(me);
}

fn change_depth(change: i32) {
    if let Some(me) = me() {
        let depth = me.depth.load(Relaxed).saturating_add_signed(change);
        me.depth.store(depth, Relaxed);
        me.calls.store(me.calls.load(Relaxed) + 1, Relaxed);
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

/// Whether any other thread is inside the plugin.
pub fn others_are_in_plugin() -> bool {
    others().iter().any(|other| other.depth.load(Relaxed) > 0)
}

/// Tells exit not to wait for this thread, which is about to stop.
pub fn unregister() {
    me().inspect(|me| me.stopped.store(true, Relaxed));
}

impl Caller {
    fn is_alive(&self) -> bool {
        !self.stopped.load(Relaxed) && thread::exists(self.thread)
    }
}

pub fn others() -> Vec<Arc<Caller>> {
    let mut callers = (CALLERS.lock().unwrap_or_else(PoisonError::into_inner)).clone();
    callers.retain(|caller| Arc::as_ptr(caller) != ME.get() && caller.is_alive());
    callers
}

/// Waits until each of these threads has stopped or seems to be outside libgomp.
pub fn wait_until_idle(others: Vec<Arc<Caller>>) {
    let started = Instant::now();
    let watch = |caller: Arc<Caller>| (caller.calls.load(Relaxed), started, caller);
    let mut watched: Vec<_> = others.into_iter().map(watch).collect();
    while started.elapsed() < LONGEST_WAIT {
        watched.retain(|(.., caller)| caller.is_alive());
        let mut all_idle = true;
        for (calls, last_seen, caller) in &mut watched {
            let latest = caller.calls.load(Relaxed);
            if latest != *calls || caller.depth.load(Relaxed) > 0 {
                (*calls, *last_seen) = (latest, Instant::now());
            }
            all_idle &= last_seen.elapsed() >= IDLE_AFTER && !thread::is_runnable(caller.thread);
        }
        if all_idle {
            return;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}
