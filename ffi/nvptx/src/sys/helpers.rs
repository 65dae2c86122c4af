//! Runs a job on several short-lived threads, which stay out of the program's way.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(2);
/// The driver's compiler runs on these threads, and gets the stack that a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Runs `job` on up to `count` threads, and calls `meanwhile` now and then until they have all ended.
/// It runs none if they might have to wait for the calling thread.
pub fn run(count: usize, job: impl Fn() + Sync, mut meanwhile: impl FnMut()) {
    thread::scope(|scope| {
        let helper = || thread::Builder::new().stack_size(STACK_BYTES);
        let helpers: Vec<_> = with_signals_blocked(|| {
            let count = if is_loader_free() { count } else { 0 };
            (0..count)
                .flat_map(|_| helper().spawn_scoped(scope, &job))
                .collect()
        });
        while !helpers.iter().all(ScopedJoinHandle::is_finished) {
            meanwhile();
            thread::sleep(POLL);
        }
    });
}

/// Threads started in `start` inherit its mask, and so take none of the program's signals.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and the first `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    scopeguard::defer! {
        // SAFETY: `before` is the mask that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut()) };
    }
    start()
}

/// Whether another thread can take the loader's lock, as new threads and the driver's compiler do.
/// It cannot while this thread is inside `dlopen`, which is where a library's image is loaded.
fn is_loader_free() -> bool {
    extern "C" fn try_loader(answered: *mut c_void) -> *mut c_void {
        // SAFETY: the pointer is this thread's share of the flag. The handle is the program's own.
        unsafe {
            let answered = Arc::from_raw(answered.cast::<AtomicBool>());
            libc::dlclose(libc::dlopen(null(), libc::RTLD_LAZY));
            answered.store(true, Ordering::Release);
        }
        null_mut()
    }
    let (answered, mut thread) = (Arc::new(AtomicBool::new(false)), 0);
    let share = Arc::into_raw(answered.clone()).cast_mut().cast();
    // SAFETY: the thread takes over `share`. It is a plain POSIX thread, so that it can be left
    // waiting, and the plugin is never unloaded.
    let has_started = unsafe {
        libc::pthread_create(&mut thread, null(), try_loader, share) == 0
            && libc::pthread_detach(thread) == 0
    };
    let has_answered = |_| {
        thread::sleep(POLL);
        answered.load(Ordering::Acquire)
    };
    has_started && (0..25).any(has_answered)
}
