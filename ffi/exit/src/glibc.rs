//! The parts of the C library that the `libc` crate lacks, and small wrappers.

use std::ffi::{CStr, c_int, c_void};

unsafe extern "C" {
    /// glibc's variant of `atexit`. The handler gets the status, and belongs to no shared object, so
    /// the loader does not run it early with that object's destructors.
    pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
    pub fn fcloseall() -> c_int;
    pub fn __cxa_thread_atexit_impl(
        destructor: extern "C" fn(*mut c_void),
        data: *mut c_void,
        address_in_library: *const c_void,
    ) -> c_int;
}

/// The address of a function in a library that is already loaded. It takes the loader's lock.
pub fn find(library: &CStr, function: &CStr) -> Option<*mut c_void> {
    // SAFETY: both are C strings, and no code runs for a library that is already loaded. The
    // handle is never closed, so the address stays valid.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let found = (!library.is_null()).then(|| libc::dlsym(library, function.as_ptr()));
        found.filter(|address| !address.is_null())
    }
}

/// Lets the calling thread receive these signals.
pub fn unblock(signals: impl IntoIterator<Item = c_int>) {
    // SAFETY: a set of all zeroes is empty, and the calls only read and write that set.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
}

/// Sets a signal's handler, which does not block the signal while it runs. Returns the earlier action.
pub fn handle(signal: c_int, handler: extern "C" fn(c_int)) -> libc::sigaction {
    // SAFETY: all zeroes is a valid action.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = handler as usize;
    action.sa_flags = libc::SA_RESTART | libc::SA_NODEFER;
    set_action(signal, &action)
}

/// Sets an action that [`handle`] made or returned, and returns the earlier one.
pub fn set_action(signal: c_int, action: &libc::sigaction) -> libc::sigaction {
    let mut earlier = *action;
    // SAFETY: the action's handler has the signature that its flags imply, and is never unloaded.
    unsafe { libc::sigaction(signal, action, &mut earlier) };
    earlier
}
