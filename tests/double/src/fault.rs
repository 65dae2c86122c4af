//! Turns a kernel's `abort` or stray access into a sticky error, as a GPU does.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::OnceLock;

use crate::code::{self, Code};
use crate::handle::Handle;

const SIGNALS: [c_int; 3] = [libc::SIGABRT, libc::SIGILL, libc::SIGSEGV];

static PREVIOUS: OnceLock<[libc::sigaction; 3]> = OnceLock::new();

/// A kernel's stream, and what to call with that and the error if the kernel faults.
type Kernel = (Handle, fn(Handle, Code));

thread_local! {
    /// The kernel that this thread is running.
    static KERNEL: Cell<Option<Kernel>> = const { Cell::new(None) };
}

/// Runs `work`. If it is a `kernel` and it faults, this never returns.
pub fn guard(kernel: Option<Kernel>, work: impl FnOnce()) {
    if kernel.is_some() {
        PREVIOUS.get_or_init(|| SIGNALS.map(install));
    }
    KERNEL.set(kernel);
    work();
    KERNEL.set(None);
}

fn install(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`, and `caught` has the type that its flags imply.
    unsafe {
        let [mut action, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = caught as extern "C" fn(c_int) as usize;
        libc::sigaction(signal, &action, &mut previous);
        previous
    }
}

extern "C" fn caught(signal: c_int) {
    if let Some((stream, give_up)) = KERNEL.get() {
        // The kernel raised the signal itself, so this thread is not inside the double and may
        // take its lock. The kernel's frames cannot be unwound: the thread stays here.
        let code = match signal {
            libc::SIGSEGV => code::ILLEGAL_ADDRESS,
            _ => code::ILLEGAL_INSTRUCTION,
        };
        give_up(stream, code);
        loop {
            // SAFETY: `pause` has no preconditions.
            unsafe { libc::pause() };
        }
    }
    for (each, previous) in SIGNALS.into_iter().zip(PREVIOUS.wait()) {
        if each == signal {
            // SAFETY: this puts back what `install` found, and lets it have the signal.
            unsafe {
                libc::sigaction(signal, previous, std::ptr::null_mut());
                libc::raise(signal);
            }
        }
    }
}
