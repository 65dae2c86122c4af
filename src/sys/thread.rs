//! Threads that stay out of the host program's way.
//!
//! The program may wait for them inside `dlopen` or `dlclose`, holding the loader's lock. A thread
//! needs that lock to register a thread-local's destructor, as those of `std::thread` do when they
//! start. So these are plain POSIX threads, and they use no such thread-local.

use std::ffi::{CStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use crate::error::{Error, Result};

/// How long an idle thread sleeps at a time. Seen from outside, a wait on a condition variable with
/// no timeout can look like a wait for a lock, which `offmap-exit` takes as a sign of a stuck exit.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

type Body = Box<dyn FnOnce() + Send>;

/// Dropping it leaves the thread to end by itself.
#[derive(Debug)]
pub struct Thread(libc::pthread_t);

impl Thread {
    pub(crate) fn join(self) {
        // SAFETY: the thread has been neither joined nor detached, and will not be again.
        unsafe { libc::pthread_join(ManuallyDrop::new(self).0, ptr::null_mut()) };
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}

extern "C" fn enter(body: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` gave this thread the box.
    let body = unsafe { Box::from_raw(body.cast::<Body>()) };
    // The panic hook has reported a panic, which must not take the process with it.
    let _ = catch_unwind(AssertUnwindSafe(body));
    ptr::null_mut()
}

/// Starts a thread that takes none of the signals sent to the process, which a program may be
/// blocking or waiting for on threads of its own. The name has at most 15 bytes.
pub fn spawn(
    name: &'static CStr,
    stack_bytes: usize,
    body: impl FnOnce() + Send + 'static,
) -> Result<Thread> {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `blocked` and `pthread_sigmask` initialises `before`.
    let before = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for own_fault in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(blocked.as_mut_ptr(), own_fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        before.assume_init()
    };
    scopeguard::defer! {
        // SAFETY: `before` is the mask that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    }
    let body = Box::into_raw(Box::<Body>::new(Box::new(move || {
        // SAFETY: the name is a C string.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
        body();
    })));
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
    // SAFETY: the attributes are initialised before use, and `enter` takes over the box.
    let code = unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_bytes);
        let code = libc::pthread_create(&mut thread, attributes.as_ptr(), enter, body.cast());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        code
    };
    if code != 0 {
        // SAFETY: no thread started, so the box is still ours.
        drop(unsafe { Box::from_raw(body) });
        let error = std::io::Error::from_raw_os_error(code);
        return Err(Error::Unavailable(format!(
            "cannot start a thread: {error}"
        )));
    }
    Ok(Thread(thread))
}
