//! A thread that watches the exit, and ends the waits in it that can be shown never to end.
//!
//! An exit handler of the program's may take as long as it likes, so time alone proves nothing. The
//! exiting thread counts as stuck only in these cases:
//!
//! 1. It is still in the plugin's drain or fini well after the deadline.
//! 2. It is blocked in the drain or fini, and `exit` interrupted the plugin, which may hold a lock.
//! 3. It is blocked in libgomp or the driver, and one of their locks may have been lost: `exit` was
//!    called from inside libgomp, or this is a forked child. If every other thread is blocked too, a
//!    wait in the program's own code also counts.
//! 4. It waits for a mutex whose owner was stopped at a launch. Or a thread was stopped, the deadline
//!    has passed, and every thread that could wake it is blocked too.
//! 5. It waits in libgomp or the plugin, `exit` interrupted the plugin, and a helper thread is stuck.
//!    One of offmap's is stuck if it stays blocked on a lock, since those are held only for a moment. One
//!    of the driver's is stuck if the exiting thread holds its mutex, or released it without waking it.
//!
//! Cases 2 to 5 need /proc/PID/syscall. The thread starts with the first device, because an exit
//! from a signal handler may be unable to start one. It sleeps until it is needed.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::skip::{self, Reason, Wait};
use crate::stack::Stack;
use crate::state::{self, BOUNDED_CALL, DEADLINE, EXIT_INTERRUPTED_PLUGIN};
use crate::thread::{self, Futex};
use crate::{callers, last_thread};

/// Another plugin's copy of this crate may have a watchdog too.
const NAME: &CStr = c"offmap-watch";
/// The program's thread-local variables are carved from this too.
const STACK_BYTES: usize = 8 << 20;
const TICK: Duration = Duration::from_millis(10);
/// Replaces that once a lock is known to be lost, since hundreds of destructors may wait for it in turn.
const SHORT_TICK: Duration = Duration::from_micros(500);
/// How often it looks whether the program's last thread has ended, while that is possible.
const LAST_THREAD_TICK: Duration = Duration::from_millis(100);
/// How long after the deadline the drain or fini may go on. Both are meant to need under a second.
const OVERDUE: Duration = Duration::from_millis(1400);
/// How long a thread must be blocked in the same place before it is examined.
const BLOCKED_FOR: Duration = Duration::from_millis(200);
/// Replaces both limits once a handler has been skipped, since more are then likely to be stuck.
const AFTER_A_SKIP: Duration = Duration::from_millis(40);

/// How many times, a millisecond apart, threads must all look blocked. Fewer could be chance.
const LOOKS: u32 = 30;
/// The same for a thread of offmap's or the driver's on one lock, whose holder may be waiting for a CPU.
const LOOKS_AT_HELPER: u32 = 1000;

/// The value of a `pthread_mutex_t`'s futex while a thread waits for it.
const CONTENDED: i32 = 2;

/// The process in which the thread runs.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);
/// The thread that is inside `exit`, or 0.
static WATCHED: AtomicI32 = AtomicI32::new(0);
/// The thread that has reached one of our exit handlers, or 0.
static IN_HANDLER: AtomicI32 = AtomicI32::new(0);

/// Starts the thread unless it runs already. If it cannot start, the exit goes unwatched.
pub fn start() {
    if STARTED_IN.swap(std::process::id(), SeqCst) != std::process::id() {
        let _ = offmap::spawn_thread(NAME, STACK_BYTES, run);
    }
}

/// A forked child starts afresh, and may have inherited any lock from a thread that it lacks.
pub fn in_forked_child() {
    WATCHED.store(0, SeqCst);
    IN_HANDLER.store(0, SeqCst);
    state::LOCK_MAY_BE_LOST.store(true, SeqCst);
}

/// Called by the exiting thread from each of our exit handlers.
pub fn watch_this_exit(status: c_int) {
    skip::prepare(status);
    // After a skip the stack holds the plugin's signal handler, which proves nothing.
    if IN_HANDLER.swap(thread::id(), SeqCst) != thread::id() && !skip::has_skipped() {
        watch_this_thread();
    }
}

/// Called by a thread that has entered `exit`, ahead of all the program's handlers. One of those may
/// yet call `exit` again, and another thread may reach our handlers first.
pub fn watch_from_the_start(status: c_int) {
    if IN_HANDLER.load(SeqCst) == 0 && !state::IS_UNUSED.load(SeqCst) {
        skip::prepare(status);
        watch_this_thread();
    }
}

fn watch_this_thread() {
    WATCHED.store(thread::id(), SeqCst);
    start();
    state::WAKEUP.notify();
    let stack = Stack::of_this_thread();
    skip::note_caller(&stack);
    // The walk of the stack ends early at code that has no unwinding information.
    let is_in_call = callers::is_in_plugin();
    EXIT_INTERRUPTED_PLUGIN.store(stack.has_plugin || is_in_call, SeqCst);
    state::LOCK_MAY_BE_LOST.fetch_or(stack.has_libgomp || is_in_call, SeqCst);
}

fn run() {
    let mut is_exiting = false;
    while WATCHED.load(SeqCst) == 0 {
        if !is_exiting && last_thread::may_have_ended() {
            std::thread::sleep(LAST_THREAD_TICK);
            is_exiting = last_thread::exit_if_ended();
        } else {
            state::WAKEUP.wait();
        }
    }
    let (mut last_seen, mut since, mut lost_lock) = ((None, None), Instant::now(), None);
    loop {
        std::thread::sleep(lost_lock.map_or(TICK, |_| SHORT_TICK));
        let exiting = match IN_HANDLER.load(SeqCst) {
            0 => WATCHED.load(SeqCst),
            thread => thread,
        };
        let look = || {
            (
                thread::blocked_on(exiting),
                callers::call_of_handler(exiting),
            )
        };
        let seen @ (blocked, _) = look();
        if std::mem::replace(&mut last_seen, seen) != seen {
            since = Instant::now();
        }
        let has_waited = seen != (None, None) && since.elapsed() >= limit(BLOCKED_FOR);
        let blocked = blocked.filter(|_| has_waited || blocked == lost_lock);
        let lock = blocked.filter(|futex| futex.is_lock);
        let wait = || Wait {
            is_for_lock: lock.is_some(),
            is_deadlock: has_waited && all_are_blocked(),
            helper_needs_lock: false,
        };
        if let Some(reason) = examine(exiting, blocked)
            && skip::request(exiting, reason, wait(), all_are_blocked)
        {
            lost_lock = lock.or(lost_lock);
        } else if has_waited
            && let Some(wait) = wait_for_stuck_helper(exiting)
            && look() == seen
        {
            skip::request(exiting, Reason::Unknown, wait, || false);
        }
        if has_waited {
            since = Instant::now();
        }
    }
}

fn limit(before_any_skip: Duration) -> Duration {
    match skip::has_skipped() {
        true => AFTER_A_SKIP,
        false => before_any_skip,
    }
}

/// Applies the first four cases. `futex` is set if the thread has been blocked on it for long enough.
fn examine(exiting: i32, futex: Option<Futex>) -> Option<Reason> {
    if BOUNDED_CALL.is_set() {
        let is_overdue = DEADLINE.passed_by(OVERDUE) && BOUNDED_CALL.passed_by(limit(OVERDUE));
        let waits_for_itself = futex.is_some() && EXIT_INTERRUPTED_PLUGIN.load(SeqCst);
        return (is_overdue || waits_for_itself).then_some(Reason::InPluginOrDriver);
    }
    if waits_for_stopped_thread(futex?.address) {
        return Some(Reason::OnStoppedThread);
    }
    let may_yet_be_woken = || !DEADLINE.passed_by(OVERDUE) && other_works_in_plugin(exiting);
    (state::LOCK_MAY_BE_LOST.load(SeqCst) && !may_yet_be_woken()).then_some(Reason::Unknown)
}

/// Another thread inside the plugin may hold the lock and release it in time, unless it is waiting
/// for a lost lock itself.
fn other_works_in_plugin(exiting: i32) -> bool {
    let works = |id| id != exiting && !thread::blocked_on(id).is_some_and(|futex| futex.is_lock);
    callers::any_in_plugin(|id| id != exiting)
        && !keeps_holding(LOOKS, || !callers::any_in_plugin(works))
}

/// Applies the fifth case.
fn wait_for_stuck_helper(exiting: i32) -> Option<Wait> {
    let wait_for = |id| {
        let lock = thread::blocked_on(id).filter(|futex| futex.is_lock)?;
        let is_ours = thread::is_ours(id);
        let is_lost =
            || is_ours || was_released(lock.address) || mutex_owner(lock.address) == Some(exiting);
        let is_stuck = (is_ours || thread::is_the_drivers(id))
            && keeps_holding(LOOKS_AT_HELPER, || {
                thread::blocked_on(id) == Some(lock) && is_lost()
            });
        is_stuck.then(|| Wait {
            is_for_lock: true,
            is_deadlock: false,
            helper_needs_lock: !was_released(lock.address),
        })
    };
    if !EXIT_INTERRUPTED_PLUGIN.load(SeqCst) || BOUNDED_CALL.is_set() {
        return None;
    }
    let mut wait = None;
    thread::all(|id| {
        wait = wait_for(id);
        wait.is_none()
    });
    wait
}

fn keeps_holding(looks: u32, condition: impl Fn() -> bool) -> bool {
    (0..looks).all(|_| {
        std::thread::sleep(Duration::from_millis(1));
        condition()
    })
}

fn waits_for_stopped_thread(futex: usize) -> bool {
    callers::any_stopped(|_| true)
        && (mutex_owner(futex).is_some_and(|owner| callers::any_stopped(|id| id == owner))
            || (!DEADLINE.is_set() || DEADLINE.passed_by(Duration::ZERO)) && all_are_blocked())
}

/// The thread that holds the `pthread_mutex_t` at this address, if that is what the futex is.
fn mutex_owner(futex: usize) -> Option<i32> {
    // The layout is part of glibc's ABI: the futex, a count, and the owner.
    read_word(futex + 8).filter(|_| read_word(futex) == Some(CONTENDED))
}

/// Whether a lock that a thread sleeps on no longer shows that any thread waits.
fn was_released(futex: usize) -> bool {
    matches!(read_word(futex), Some(0 | 1))
}

fn read_word(address: usize) -> Option<i32> {
    thread::read_bytes(address).map(i32::from_ne_bytes)
}

/// Whether every thread that could wake another waits to be woken itself.
fn all_are_blocked() -> bool {
    let cannot_wake = |id: i32| {
        thread::blocked_on(id).is_some()
            || thread::is_named(id, NAME)
            || thread::is_idle_helper(id)
            || thread::has_ended(id)
            || thread::is_the_drivers(id)
            || callers::any_stopped(|stopped| stopped == id)
    };
    keeps_holding(LOOKS, || thread::all(cannot_wake))
}
