//! Threads that share large host copies, since one core cannot keep up with the bus.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::sys::thread::Thread;

const DEFAULT_THREADS: usize = 8;
/// The program's thread-local variables are carved from this too.
const STACK_BYTES: usize = 8 << 20;
/// Threads claim this much at a time, so that a late or slow one holds nobody up for long.
const PIECE: usize = 64 << 10;
/// A smaller copy is over before help arrives.
const WORTH_SHARING: usize = 4 * PIECE;
/// How long a helper stays awake for the next chunk of a transfer.
const STAY_AWAKE: Duration = Duration::from_micros(300);

struct Job {
    to: usize,
    from: usize,
    len: usize,
    claimed: AtomicUsize,
    copied: AtomicUsize,
}

impl Job {
    fn work(&self) {
        loop {
            let start = self.claimed.fetch_add(PIECE, Ordering::Relaxed);
            if start >= self.len {
                return;
            }
            let len = PIECE.min(self.len - start);
            let (from, to) = (
                (self.from + start) as *const u8,
                (self.to + start) as *mut u8,
            );
            // SAFETY: this piece is ours alone, and `CopyThreads::copy` does not return, so both ranges
            // stay valid, until it has been counted as copied.
            unsafe { std::ptr::copy_nonoverlapping(from, to, len) };
            self.copied.fetch_add(len, Ordering::Release);
        }
    }
}

#[derive(Default)]
struct JobSlot {
    /// The latest job. An earlier one is finished by its caller.
    job: Option<Arc<Job>>,
    sleepers: usize,
    stopped: bool,
    /// `None` until the first copy that is worth sharing.
    helpers: Option<Vec<Thread>>,
}

#[derive(Default)]
struct Shared {
    /// Counts changes to the slot, so that helpers can watch it without the lock.
    version: AtomicU64,
    slot: Mutex<JobSlot>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, JobSlot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, slot: MutexGuard<'_, JobSlot>) {
        self.version.fetch_add(1, Ordering::Release);
        let anyone_asleep = slot.sleepers > 0;
        drop(slot);
        if anyone_asleep {
            self.changed.notify_all();
        }
    }

    fn help(&self) {
        let mut seen = 0;
        loop {
            let is_stale = || self.version.load(Ordering::Acquire) == seen;
            let idle_since = Instant::now();
            while is_stale() && idle_since.elapsed() < STAY_AWAKE {
                std::thread::yield_now();
            }
            let mut slot = self.lock();
            slot.sleepers += 1;
            let woken = self.changed.wait_while(slot, |_| is_stale());
            let mut slot = woken.unwrap_or_else(PoisonError::into_inner);
            slot.sleepers -= 1;
            if slot.stopped {
                return;
            }
            seen = self.version.load(Ordering::Acquire);
            let job = slot.job.clone();
            drop(slot);
            job.inspect(|job| job.work());
        }
    }
}

pub(crate) struct CopyThreads {
    threads: Option<usize>,
    shared: Arc<Shared>,
}

impl CopyThreads {
    pub fn new(threads: Option<usize>) -> Self {
        Self {
            threads,
            shared: Arc::default(),
        }
    }

    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8, len: usize) {
        if len < WORTH_SHARING {
            // SAFETY: by this function's contract.
            return unsafe { std::ptr::copy_nonoverlapping(from, to, len) };
        }
        let job = Arc::new(Job {
            to: to as usize,
            from: from as usize,
            len,
            claimed: AtomicUsize::new(0),
            copied: AtomicUsize::new(0),
        });
        let mut slot = self.shared.lock();
        slot.helpers.get_or_insert_with(|| self.spawn());
        slot.job = Some(job.clone());
        self.shared.publish(slot);
        job.work();
        while job.copied.load(Ordering::Acquire) < len {
            std::thread::yield_now();
        }
    }

    /// Helpers inherit the calling thread's CPU affinity, which is also what limits their number.
    fn spawn(&self) -> Vec<Thread> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.unwrap_or(DEFAULT_THREADS).min(cores);
        let start = |_| {
            let shared = self.shared.clone();
            crate::sys::thread::spawn(c"offmap-copy", STACK_BYTES, move || shared.help()).ok()
        };
        (1..threads).map_while(start).collect()
    }

    /// Ends the helpers. Later copies are made by their callers alone.
    pub fn stop(&self) {
        let mut slot = self.shared.lock();
        slot.stopped = true;
        let helpers = slot.helpers.replace(Vec::new());
        self.shared.publish(slot);
        for helper in helpers.into_iter().flatten() {
            helper.join();
        }
    }
}
