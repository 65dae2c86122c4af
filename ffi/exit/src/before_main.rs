//! Notices `exit` in a program whose libraries started the plugin before `main`.
//!
//! The loader's own exit handler is registered just before `main`, so it then runs ahead of the
//! plugin's and of libgomp's. It unregisters the images, and to the plugin that looks like `dlclose`,
//! which waits without limit. Only the exiting thread's thread-local destructors run earlier still.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::thread;

static EXIT_CALLED: AtomicBool = AtomicBool::new(false);

type Visit = unsafe extern "C" fn(frame: *mut c_void, data: *mut c_void) -> c_int;

unsafe extern "C" {
    fn __libc_start_main();
    fn __cxa_thread_atexit_impl(
        destructor: extern "C" fn(*mut c_void),
        data: *mut c_void,
        address_in_library: *const c_void,
    ) -> c_int;
    fn _Unwind_Backtrace(visit: Visit, data: *mut c_void) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

/// Whether this is the main thread, and the C library has yet to start the program on it.
fn is_before_main() -> bool {
    extern "C" fn visit(frame: *mut c_void, started: *mut c_void) -> c_int {
        // SAFETY: the unwinder gives a live frame, and the flag that it was given.
        unsafe {
            let start_main = __libc_start_main as unsafe extern "C" fn() as usize;
            *started.cast::<bool>() |= _Unwind_GetRegionStart(frame) == start_main;
        }
        0
    }
    if !thread::is_main() {
        return false;
    }
    let mut started = false;
    // SAFETY: `visit` expects this flag, which outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut started).cast()) };
    !started
}

/// Prepares for [`catch_up`](crate::catch_up). A plugin calls this when libgomp first asks it to count
/// its devices. It takes the loader's lock, so libgomp must hold none of its own.
pub fn watch_for_exit_before_main() {
    extern "C" fn note(_: *mut c_void) {
        EXIT_CALLED.store(true, Ordering::Release);
    }
    if is_before_main() {
        let here = (&raw const EXIT_CALLED).cast();
        // SAFETY: `note` ignores its argument, and the plugin is never unloaded.
        unsafe { __cxa_thread_atexit_impl(note, std::ptr::null_mut(), here) };
    }
}

/// Whether this is the main thread, and it has called `exit`.
pub fn is_in_exit() -> bool {
    EXIT_CALLED.load(Ordering::Acquire) && thread::is_main()
}
