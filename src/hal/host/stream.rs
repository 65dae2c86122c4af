//! The thread behind one stream of the host back end.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::thread::Thread;

/// Kernels keep arrays on the stack that were written with a main thread's stack in mind.
const STACK_BYTES: usize = 64 << 20;

type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    static SERVED: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread runs the work of a stream.
pub(crate) fn is_stream_thread() -> bool {
    SERVED.get()
}

/// Whether a device's streams still run work. A panic or abandonment stops them all for good.
#[derive(Debug, Default)]
pub(super) struct Health {
    stopped: AtomicBool,
    panic: OnceLock<String>,
}

impl Health {
    pub fn check(&self) -> Result<()> {
        self.panic
            .get()
            .map_or(Ok(()), |why| Err(Error::fault(0, why)))
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.load(Ordering::Acquire)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
    }
}

/// Counts of a stream's operations.
#[derive(Debug, Default)]
struct Progress {
    submitted: AtomicU64,
    done: AtomicU64,
    state: Mutex<Demand>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Demand {
    /// The thread runs no further than this count.
    allowed: u64,
    /// Threads blocked in [`Point::wait`].
    waiters: usize,
}

impl Progress {
    fn lock(&self) -> MutexGuard<'_, Demand> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn allow(&self, count: u64) -> MutexGuard<'_, Demand> {
        let mut state = self.lock();
        if state.allowed < count {
            state.allowed = count;
            self.changed.notify_all();
        }
        state
    }

    fn serve(&self, queue: Receiver<Work>, health: &Health) {
        SERVED.set(true);
        for (work, count) in std::iter::from_fn(|| queue.receive()).zip(1..) {
            drop(
                self.changed
                    .wait_while(self.lock(), |state| state.allowed < count),
            );
            if !health.is_running() {
                return;
            }
            if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                let why = format!("a kernel panicked: {}", text.unwrap_or("no message"));
                health.panic.get_or_init(|| why);
                health.stop();
            }
            if !health.is_running() {
                return;
            }
            self.done.store(count, Ordering::Release);
            if self.lock().waiters > 0 {
                self.changed.notify_all();
            }
        }
    }
}

/// A place in a stream's work.
#[derive(Clone, Debug)]
pub(super) struct Point {
    progress: Arc<Progress>,
    count: u64,
}

impl Point {
    pub fn is_reached(&self) -> bool {
        self.progress.done.load(Ordering::Acquire) >= self.count
    }

    /// Lets the stream run this far, and waits for it to.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.progress.allow(self.count);
        state.waiters += 1;
        let changed = &self.progress.changed;
        let woken = changed.wait_timeout_while(state, timeout, |_| !self.is_reached());
        woken.unwrap_or_else(PoisonError::into_inner).0.waiters -= 1;
        self.is_reached()
    }
}

/// Owns the thread, which ends when this is dropped.
#[derive(Debug)]
pub(super) struct HostStream {
    progress: Arc<Progress>,
    running: Option<(Sender<Work>, Thread)>,
}

impl HostStream {
    pub fn start(health: Arc<Health>, lazy: bool) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        progress.lock().allowed = if lazy { 0 } else { u64::MAX };
        let (sender, queue) = channel();
        let served = progress.clone();
        let serve = move || served.serve(queue, &health);
        let thread = crate::sys::thread::spawn(c"offmap-stream", STACK_BYTES, serve)?;
        Ok(Self {
            progress,
            running: Some((sender, thread)),
        })
    }

    pub fn submit(&self, work: Work) {
        // Counting first keeps `end` at or beyond everything in the queue.
        self.progress.submitted.fetch_add(1, Ordering::AcqRel);
        if let Some((sender, _)) = &self.running {
            // The thread is gone only if the device has stopped, and then no work runs.
            sender.send(work);
        }
    }

    /// The point after everything submitted so far.
    pub fn end(&self) -> Point {
        Point {
            progress: self.progress.clone(),
            count: self.progress.submitted.load(Ordering::Acquire),
        }
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        drop(self.progress.allow(u64::MAX));
        let Some((sender, thread)) = self.running.take() else {
            return;
        };
        drop(sender);
        // A busy thread may be in a kernel that was abandoned, so it is left to end by itself.
        if self.end().is_reached() {
            thread.join();
        }
    }
}
