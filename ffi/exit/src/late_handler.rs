//! Notices an exit that reaches the plugin before our handler has run.
//!
//! The loader has one exit handler, registered just before `main`, that runs the destructors of all ELF
//! objects. They unregister the images, finalise the devices and shut the driver down. It runs ahead of
//! ours if a library's constructor started the device, or if it had already begun when another thread
//! did. libgomp's own handler can be ahead of ours for that second reason too. To the plugin either
//! looks like `dlclose` or `acc_shutdown`, which wait without limit, and only the stack tells them
//! apart.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::glibc::{self, __cxa_thread_atexit_impl, on_exit};
use crate::stack::{self, Library};
use crate::{state, thread, watchdog};

/// The C library's and libgomp's own functions. The program may define others with these names.
struct Functions {
    dlclose: usize,
    acc_shutdown: usize,
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// It takes the loader's lock, so libgomp must hold none of its own.
pub fn watch() {
    let find = |library, name| glibc::find(library, name).map_or(1, |address| address as usize);
    stack::find_exit();
    // It was in libdl before glibc 2.34.
    let dlclose = find(c"libc.so.6", c"dlclose").max(find(c"libdl.so.2", c"dlclose"));
    let acc_shutdown = find(c"libgomp.so.1", c"acc_shutdown");
    FUNCTIONS.get_or_init(|| Functions {
        dlclose,
        acc_shutdown,
    });

    watch_main_thread();
}

/// Has the watchdog started as soon as the calling thread enters `exit`, if it is the main one.
///
/// The first call there takes the loader's lock. No other thread may do that, since a constructor
/// that runs inside `dlopen` could be waiting for it.
pub fn watch_main_thread() {
    thread_local! {
        static HAS_ASKED: Cell<bool> = const { Cell::new(false) };
    }
    if !HAS_ASKED.replace(true) && thread::is_main() && !state::is_forked() {
        watch_as_main_thread();
    }
}

/// The same for a thread that is known to be the main one, as the only thread of a forked child is.
///
/// Unless the thread is watched already, it allocates and takes the loader's lock. glibc frees that lock
/// and its own allocator's in a child before it runs any fork handler. Another allocator must have done
/// the same.
pub fn watch_as_main_thread() {
    thread_local! {
        static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
    }
    if IS_WATCHED.replace(true) {
        return;
    }
    let here = (&raw const FUNCTIONS).cast();
    // SAFETY: the function ignores its argument, and the plugin is never unloaded.
    unsafe { __cxa_thread_atexit_impl(main_thread_exits, std::ptr::null_mut(), here) };
}

/// `exit` runs the thread's destructors first of all. This one starts the watchdog, which needs the
/// status and must be awake before the loader's handler or one of the program's can get stuck.
extern "C" fn main_thread_exits(_: *mut c_void) {
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        watchdog::watch_from_the_start(status);
    }
    // SAFETY: the plugin is never unloaded. The handler is the latest, so it runs first.
    unsafe { on_exit(note_status, std::ptr::null_mut()) };
}

/// Whether the calling thread is running the loader's exit handler or libgomp's.
pub fn is_in_teardown() -> bool {
    let Some(known) = FUNCTIONS.get() else {
        return false;
    };
    let (mut in_exit, mut in_loader, mut in_dlclose, mut in_program) = (false, false, false, false);
    stack::for_each_function(&mut |function, _| {
        // Only the frames inside the innermost `exit` count.
        if !in_exit {
            let library = stack::library_at(function);
            in_loader |= library == Library::Loader;
            in_dlclose |= function == known.dlclose;
            // A handler that ends with `acc_shutdown` may have left no frame of its own.
            in_program |= library == Library::Program || function == known.acc_shutdown;
            in_exit = stack::is_exit(function);
        }
    });
    in_exit && !in_dlclose && (in_loader || !in_program)
}
