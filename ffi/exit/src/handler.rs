//! The exit handler, and the stopping of other threads while it runs.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};

use crate::{before_main, callers, state, thread};

type Drain = Box<dyn FnOnce(c_int) + Send>;

static DRAINS: Mutex<Vec<Drain>> = Mutex::new(Vec::new());

unsafe extern "C" {
    /// glibc's variant of `atexit`. The handler gets the status, and belongs to no shared object, so
    /// the loader does not run it early with that object's destructors.
    pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
}

/// Has `drain` called at exit, with the exit status if that is known and otherwise with 0. It must
/// start the deadline on each of the plugin's devices, and then wait for their work.
///
/// A plugin calls this once, when its first device starts. libgomp has registered its own handler by
/// then, so ours runs before that one. The plugin must never be unloaded afterwards.
pub fn install(drain: impl FnOnce(c_int) + Send + 'static) {
    extern "C" fn in_forked_child() {
        state::FORKED.store(true, SeqCst);
    }
    let mut drains = DRAINS.lock().unwrap_or_else(PoisonError::into_inner);
    drains.push(Box::new(drain));
    if drains.len() == 1 {
        // SAFETY: libgomp never unloads a plugin that it has accepted, so the handlers stay valid.
        unsafe {
            // Before glibc 2.41, a second thread in `exit` runs the next handler in the list. The
            // second copy is there to stop that thread.
            on_exit(at_exit, std::ptr::null_mut());
            on_exit(at_exit, std::ptr::null_mut());
            libc::pthread_atfork(None, None, Some(in_forked_child));
        }
    }
}

/// Ends the calling thread if another is exiting. It must hold no lock of libgomp's or the plugin's.
///
/// Nothing unwinds and no destructor runs, but an exit handler can still join the thread.
pub fn stop_if_other_thread_is_exiting() {
    if state::other_thread_is_exiting() && state::exiting_thread_reached_handler() {
        callers::unregister();
        thread::stop();
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if state::is_forked() {
        return;
    }
    state::note_inside_exit();
    stop_if_other_thread_is_exiting();
    drain_once(status);
    if status == 0 && state::MUST_FAIL.load(SeqCst) {
        // SAFETY: glibc lets a handler call `exit`, and runs the remaining ones with the new status.
        unsafe { libc::exit(libc::EXIT_FAILURE) }
    }
}

/// Does the exit handler's work now, if the process is exiting and the handler is going to run too
/// late. A plugin calls this before it unloads an image or finalises a device.
pub fn catch_up() {
    if before_main::is_in_exit() && !state::is_forked() {
        state::note_inside_exit();
        if !state::other_thread_is_exiting() {
            drain_once(0);
        }
    }
}

fn drain_once(status: c_int) {
    extern "C" fn stop_second_exit() {
        stop_if_other_thread_is_exiting();
    }
    if state::has_drained() {
        return;
    }
    let others = callers::others();
    // A thread whose wait is cut short may find its results missing and call `exit`, and so may one
    // thread of the driver's. Each then runs the latest handler, which stops it before it can change
    // the status.
    for _ in 0..=others.len() {
        // SAFETY: the plugin is never unloaded.
        unsafe { libc::atexit(stop_second_exit) };
    }
    let drains = std::mem::take(&mut *DRAINS.lock().unwrap_or_else(PoisonError::into_inner));
    for drain in drains {
        let _ = catch_unwind(AssertUnwindSafe(|| drain(status)));
    }
    callers::wait_until_idle(others);
    state::DRAINED.store(true, SeqCst);
}
