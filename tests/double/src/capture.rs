//! Graph capture, as far as it restricts other calls. The rules are those of driver 580.
//!
//! Work that is given to a capturing stream is dropped, and no graph is made.

use std::cell::Cell;

use crate::code::{self, Result};
use crate::handle::Handle;

const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

/// The calls that a capture forbids to a thread that is not in the relaxed mode.
const UNSAFE_CALLS: [&str; 10] = [
    "cuCtxSynchronize",
    "cuEventElapsedTime",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuMemAlloc",
    "cuMemFree",
    "cuMemFreeHost",
    "cuMemHostAlloc",
    "cuStreamQuery",
    "cuStreamSynchronize",
];

thread_local! {
    pub static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub struct Capture {
    pub stream: Handle,
    /// The stream's context, if the stream is ordered against that context's legacy stream.
    pub blocks: Option<Handle>,
    pub mode: u32,
    pub thread: libc::pthread_t,
    pub invalidated: Cell<bool>,
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: the call has no preconditions.
    unsafe { libc::pthread_self() }
}

/// The captures in progress.
#[derive(Default)]
pub struct Captures(pub Vec<Capture>);

impl Captures {
    pub fn on(&self, stream: Handle) -> bool {
        self.0.iter().any(|capture| capture.stream == stream)
    }

    /// Invalidates the captures that conflict with a call, and fails the call if there are any.
    fn refuse(&self, code: code::Code, conflicts: impl Fn(&Capture) -> bool) -> Result {
        let mut outcome = Ok(());
        for capture in self.0.iter().filter(|capture| conflicts(capture)) {
            capture.invalidated.set(true);
            outcome = Err(code);
        }
        outcome
    }

    pub fn admit_call(&self, name: &str) -> Result {
        self.refuse(code::STREAM_CAPTURE_UNSUPPORTED, |capture| {
            let (mode, is_own) = (THREAD_MODE.get(), capture.thread == this_thread());
            let applies =
                is_own && capture.mode != RELAXED || capture.mode == GLOBAL && mode == GLOBAL;
            mode != RELAXED && applies && UNSAFE_CALLS.contains(&name)
        })
    }

    pub fn admit_legacy_stream(&self, context: Handle) -> Result {
        self.refuse(code::STREAM_CAPTURE_IMPLICIT, |capture| {
            capture.blocks == Some(context)
        })
    }

    /// For a call that asks how far the stream has come, or records an event to ask later.
    pub fn admit_question(&self, stream: Handle) -> Result {
        self.refuse(code::STREAM_CAPTURE_UNSUPPORTED, |capture| {
            capture.stream == stream
        })
    }
}
