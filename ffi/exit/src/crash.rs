//! Stops a thread that crashes in libgomp because another thread is exiting.
//!
//! The crash would replace the program's status and lose its buffered output. There are two kinds,
//! and in both the thread has not called the plugin, which therefore cannot stop it in time:
//!
//! - A thread maps data on a finalised device. libgomp follows a null pointer or fails an assertion.
//! - A thread is loading libgomp's plugins after the exit has run libgomp's destructors. The loader
//!   runs its constructors again, and they fail an assertion.
//!
//! So the signals are caught from fini on, and an abort also until the first device starts. Any
//! other crash goes to the handler that was there before.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use crate::stack::{Library, Stack};
use crate::{callers, glibc, state};

pub struct Crash {
    signal: c_int,
    /// The action that the signal had, while it is caught.
    earlier: Mutex<Option<libc::sigaction>>,
}

pub static ABORT: Crash = Crash::new(libc::SIGABRT);
pub static BAD_ACCESS: Crash = Crash::new(libc::SIGSEGV);

impl Crash {
    const fn new(signal: c_int) -> Self {
        let earlier = Mutex::new(None);
        Self { signal, earlier }
    }

    pub fn catch(&self) {
        if let Ok(mut earlier) = self.earlier.try_lock() {
            earlier.get_or_insert_with(|| glibc::handle(self.signal, on_crash));
        }
    }

    /// Puts the earlier action back, unless the program has set another since.
    pub fn release(&self) {
        if let Some(earlier) = self.earlier.try_lock().ok().and_then(|mut it| it.take()) {
            let replaced = glibc::set_action(self.signal, &earlier);
            if replaced.sa_sigaction != on_crash as extern "C" fn(c_int) as usize {
                glibc::set_action(self.signal, &replaced);
            }
        }
    }
}

extern "C" fn on_crash(signal: c_int) {
    if Stack::of_this_thread().innermost == Some(Library::Libgomp) {
        state::wait_for_unseen_exit();
        if state::other_thread_is_exiting() {
            state::LOCK_MAY_BE_LOST.store(true, SeqCst);
            callers::stop();
        }
    }
    let crash = if signal == ABORT.signal {
        &ABORT
    } else {
        &BAD_ACCESS
    };
    // A bad access happens again when this handler returns. An abort is sent again.
    if let Some(earlier) = crash.earlier.try_lock().ok().and_then(|mut it| it.take()) {
        glibc::set_action(signal, &earlier);
        if signal == ABORT.signal {
            // SAFETY: the call has no preconditions.
            unsafe { libc::raise(signal) };
        }
    }
}
