//! Ends a process whose last thread has ended, as it does after `pthread_exit` in `main`.
//!
//! The C library would call `exit(0)` then, but it also counts the threads of offmap and of the
//! driver, which never end by themselves. So the watchdog looks for that moment. It needs to look
//! only while no thread that has called the plugin is alive.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::{glibc, state, thread};

const STACK_BYTES: usize = 8 << 20;

static LIVE_CALLERS: AtomicUsize = AtomicUsize::new(0);
static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

/// Counts the calling thread until it ends. The destructor of a key does not run at `exit`.
pub fn count_this_thread() {
    unsafe extern "C" fn ended(_: *mut c_void) {
        if LIVE_CALLERS.fetch_sub(1, SeqCst) == 1 {
            state::WAKEUP.notify();
        }
    }
    let create = || {
        let mut key = 0;
        // SAFETY: the call writes one key, and the plugin is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(ended)) } == 0).then_some(key)
    };
    if let Some(key) = KEY
        .get_or_init(create)
        .filter(|_| !thread::is_ours(thread::id()))
    {
        LIVE_CALLERS.fetch_add(1, SeqCst);
        // SAFETY: the key exists, and its value is never read.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

/// A forked child has one thread, which is counted again at its next call.
pub fn forget_parents_threads() {
    LIVE_CALLERS.store(0, SeqCst);
    if let Some(Some(key)) = KEY.get() {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(*key, std::ptr::null()) };
    }
}

pub fn may_have_ended() -> bool {
    LIVE_CALLERS.load(SeqCst) == 0
}

/// Starts the exit, on a thread of its own, if the program has no thread left. Returns whether it did.
pub fn exit_if_ended() -> bool {
    let is_over = |id| thread::has_ended(id) || thread::is_ours(id) || thread::is_the_drivers(id);
    let exit = || {
        glibc::unblock(1..=libc::SIGRTMAX());
        // SAFETY: no other thread of the program is left to call it too.
        unsafe { libc::exit(0) }
    };
    // A thread may start another and end while they are listed, so the list is read twice.
    let threads = || {
        let mut threads = Vec::new();
        let are_over = thread::all(|id| {
            threads.push(id);
            is_over(id)
        });
        are_over.then_some(threads)
    };
    thread::has_ended(std::process::id() as i32)
        && threads().is_some_and(|first| threads() == Some(first))
        && offmap::spawn_thread(c"offmap-exit", STACK_BYTES, exit).is_ok()
}
