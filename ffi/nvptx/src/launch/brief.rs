//! Chooses the synchronous regions that run on the default stream, as all do under GCC's plugin.
//!
//! A region follows the upload of its arguments, which is on the default stream. Joining that to
//! another stream costs about as much as a brief region itself. But all other work waits for the
//! default stream, so a region runs there only if its kernel was brief last time, and if the same
//! thread ran the region before it. A kernel that then runs long holds up other threads that once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::engine::Kernel;

const BRIEF: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct BriefRegions {
    /// The thread that ran the latest region.
    thread: AtomicUsize,
}

impl BriefRegions {
    /// Calls `run` with whether the region is expected to be brief and alone, and times it.
    pub fn time<T>(&self, kernel: &Kernel, run: impl FnOnce(bool) -> T) -> T {
        // SAFETY: this call has no requirements.
        let thread = unsafe { libc::pthread_self() } as usize;
        let is_alone = self.thread.swap(thread, Relaxed) == thread;
        let start = Instant::now();
        let result = run(is_alone && kernel.was_brief.load(Relaxed));
        kernel.was_brief.store(start.elapsed() < BRIEF, Relaxed);
        result
    }
}
