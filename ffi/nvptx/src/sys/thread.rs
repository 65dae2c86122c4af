//! What the calling thread is doing for the plugin, and how it waits for other threads.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// Set while the thread runs a kernel of the host device.
    pub static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
    /// Set while the thread runs a reverse offload, whose kernel cannot end before that returns.
    pub static SERVING: Cell<bool> = const { Cell::new(false) };
    /// Set while the thread runs a callback that libgomp queued.
    pub static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a kernel, or the host's part of one.
pub fn is_in_kernel() -> bool {
    IN_KERNEL.get() || SERVING.get()
}

/// Polls until `attempt` gives a value, which another launching thread is about to make possible.
///
/// That thread may be stuck in the driver. So the wait ends as soon as another thread exits, which is
/// when the deadline starts and before it can pass.
pub fn poll_until<T>(mut attempt: impl FnMut() -> Option<T>) -> offmap::Result<T> {
    let mut started = None;
    loop {
        match attempt() {
            Some(value) => return Ok(value),
            None if offmap_exit::other_thread_is_exiting() => {
                return Err(offmap::Error::Interrupted);
            }
            None => match started.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < Duration::from_micros(200) => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(20)),
            },
        }
    }
}
