//! The exit handlers, and the stopping of other threads while they run.
//!
//! Handlers run in reverse order of registration. Ours are registered at two moments, so that one
//! set runs before libgomp's handler and one after it:
//!
//! | Runs | Registered | Handler |
//! |---|---|---|
//! | First | When the first device starts, and again once the driver has loaded its compiler | Ours, which drains |
//! | Second | Once libgomp has counted the devices | libgomp's, which finalises them |
//! | Third | While the plugin counts them | Ours, which is the first if no device has started yet |

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Duration;

use offmap::{Config, FiniPolicy};

use crate::glibc::on_exit;
use crate::{callers, crash, late_handler, skip, state, watchdog};

/// If libgomp has not begun to finalise this long after the drain, a handler of the program's is
/// running, and it may need other threads to launch.
const FINALISING_WITHIN: Duration = Duration::from_millis(100);

type Drain = Box<dyn FnOnce(c_int) + Send>;

static DRAINS: Mutex<Vec<Drain>> = Mutex::new(Vec::new());
static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Registers a handler twice. Before glibc 2.41, a second thread in `exit` runs the next handler in
/// the list, and the second copy stops that thread. If the exit has already run its last handler,
/// the process is about to end, and the calling thread ends here.
fn register(handler: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: libgomp never unloads a plugin that it has asked for its devices.
    if (0..2).any(|_| unsafe { on_exit(handler, null_mut()) } != 0) && !state::has_begun() {
        callers::stop();
    }
}

fn prepare_once() {
    extern "C" fn in_forked_child() {
        state::FORKED.store(INSTALLED.load(SeqCst), SeqCst);
        state::forget_parents_exit();
        if !state::is_forked() {
            callers::forget_parents_threads();
        }
        watchdog::in_forked_child();
        // A handler that runs ahead of ours may need a lock that another thread of the parent held.
        if !state::IS_UNUSED.load(SeqCst) {
            late_handler::watch_as_main_thread();
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // The plugin reports a bad setting itself.
        state::TIMEOUT.get_or_init(|| match Config::from_env().unwrap_or_default().fini {
            FiniPolicy::Drain(timeout) => timeout,
            _ => Some(Duration::ZERO),
        });
        // SAFETY: the plugin is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    });
}

/// Prepares for an exit that begins before a device has started. A plugin calls this when libgomp
/// first asks it to count its devices, between [`enter`](crate::enter) and its end, and before it
/// starts the driver.
///
/// It takes the loader's lock, so libgomp must hold none of its device locks. If another thread is
/// exiting, the calling thread ends here.
pub fn watch() {
    prepare_once();
    state::IS_UNUSED.store(false, SeqCst);
    register(after_libgomp);
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        skip::find_functions();
        late_handler::watch();
    });
    if !INSTALLED.load(SeqCst) {
        crash::ABORT.catch();
    }
    if state::other_thread_is_exiting() {
        // libgomp counts the devices under `pthread_once`.
        state::LOCK_MAY_BE_LOST.store(true, SeqCst);
        callers::stop();
    }
}

/// Follows [`watch`], in the same entry point, once the driver has counted the devices. The driver's
/// own exit handlers then wait until it has started.
///
/// libgomp loads every plugin, and each may have its own copy of this crate. A copy with no device
/// leaves the exit to the others, since only one can skip a handler and finalise the devices.
pub fn counted(devices: usize) {
    static HAS_DEVICES: AtomicBool = AtomicBool::new(false);
    watch();
    if devices > 0 {
        HAS_DEVICES.store(true, SeqCst);
    } else if !HAS_DEVICES.load(SeqCst) && !state::has_begun() {
        state::IS_UNUSED.store(true, SeqCst);
        crash::ABORT.release();
    }
}

/// Has `drain` called at exit, with the exit status if that is known and otherwise with 0. It must
/// start the deadline on each of the plugin's devices, and then wait for their work. It must keep
/// to the deadline that `OFFMAP_FINI` and `OFFMAP_FINI_TIMEOUT` set.
///
/// A plugin calls this once, as its first device starts. libgomp has registered its own handler by
/// then, so ours runs before that one. The plugin must never be unloaded afterwards.
pub fn install(drain: impl FnOnce(c_int) + Send + 'static) {
    prepare_once();
    state::IS_UNUSED.store(false, SeqCst);
    (DRAINS.lock().unwrap_or_else(PoisonError::into_inner)).push(Box::new(drain));
    if !INSTALLED.swap(true, SeqCst) {
        register(before_libgomp);
        watchdog::start();
        if !state::has_begun() {
            crash::ABORT.release();
        }
    }
}

/// Puts the handler of [`install`] ahead of those that have been registered since. A plugin calls this
/// once, after its first link.
///
/// CUDA's driver loads its compiler for that link. The compiler's own exit handlers free its state,
/// which crashes a thread that is linking unless our handler has waited for that thread first.
pub fn register_again() {
    register(before_libgomp);
}

/// Ends the calling thread if another is exiting. It must hold no lock of libgomp's or the plugin's.
///
/// Nothing unwinds and no destructor runs, but an exit handler can still join the thread. The thread
/// carries on if the drain is over and a handler of the program's keeps the device in use.
pub fn stop_if_other_thread_is_exiting() {
    late_handler::watch_main_thread();
    while state::has_drained() && !state::FINALISING.load(SeqCst) {
        if !state::other_thread_is_exiting() || state::DRAINED.passed_by(FINALISING_WITHIN) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    stop_second_exit();
}

/// Ends the calling thread if another is exiting, whatever that one is doing.
pub extern "C" fn stop_second_exit() {
    if state::other_thread_is_exiting() && state::exiting_thread_reached_handler() {
        callers::stop();
    }
}

extern "C" fn before_libgomp(status: c_int, _: *mut c_void) {
    at_exit(status, false);
}

extern "C" fn after_libgomp(status: c_int, _: *mut c_void) {
    at_exit(status, true);
}

fn at_exit(status: c_int, is_finalised: bool) {
    if state::IS_UNUSED.load(SeqCst) {
        return;
    }
    if state::is_forked() {
        return watchdog::watch_this_exit(status);
    }
    state::note_inside_exit();
    stop_second_exit();
    watchdog::watch_this_exit(status);
    drain_once(status);
    if is_finalised {
        note_finalising();
    }
    if status == 0 && state::MUST_FAIL.load(SeqCst) {
        // SAFETY: glibc lets a handler call `exit`, and runs the remaining ones with the new status.
        unsafe { libc::exit(libc::EXIT_FAILURE) }
    }
}

fn note_finalising() {
    state::FINALISING.store(true, SeqCst);
    if INSTALLED.load(SeqCst) {
        crash::ABORT.catch();
        crash::BAD_ACCESS.catch();
    }
}

/// Does the exit handler's work now, if the process is exiting and the handler is going to run too
/// late. A plugin calls this, after [`enter`](crate::enter), before it unloads an image or finalises
/// a device. At exit, the rest of that entry point must keep to the deadline.
pub fn catch_up() {
    if state::is_forked() {
        return;
    }
    if late_handler::is_in_teardown() {
        state::note_inside_exit();
    }
    if state::has_begun() && !state::other_thread_is_exiting() {
        drain_once(0);
        note_finalising();
        callers::bound_this_call();
    }
}

/// The plugin's own destructor catches up too, in case no device has started yet. It runs before
/// the driver's, because the plugin loads the driver.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn destructor() {
        if !state::has_begun() {
            let _ = catch_unwind(catch_up);
        }
    }
    destructor
};

fn drain_once(status: c_int) {
    // A device may start during the exit, and so add a drain after the first ones have run.
    if state::has_drained() && !DRAINS.try_lock().is_ok_and(|drains| !drains.is_empty()) {
        return;
    }
    state::start_deadline();
    state::BOUNDED_CALL.set_now();
    // A thread whose wait is cut short may find its results missing and call `exit`, and so may one
    // thread of the driver's. Each then runs the latest handler, which stops it before it can change
    // the status.
    for _ in 0..=callers::count_others() {
        // SAFETY: the plugin is never unloaded.
        unsafe { libc::atexit(stop_second_exit) };
    }
    let drains = std::mem::take(&mut *DRAINS.lock().unwrap_or_else(PoisonError::into_inner));
    for drain in drains {
        let _ = catch_unwind(AssertUnwindSafe(|| drain(status)));
    }
    callers::wait_until_idle();
    state::BOUNDED_CALL.clear();
    state::DRAINED.set_now();
}
