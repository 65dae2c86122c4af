//! Threads that share large host copies, since one core cannot keep up with the bus.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::stores::Stores;
use crate::sys::thread::{LONGEST_SLEEP, Thread};

const DEFAULT_THREADS: usize = 8;
/// The program's thread-local variables are carved from this too.
const STACK_BYTES: usize = 8 << 20;
/// Threads claim a piece at a time, so that a late or slow one holds nobody up for long. A large
/// piece is copied faster, so a job has as few as this, within the bounds of their size.
const PIECES: usize = 32;
const SMALLEST_PIECE: usize = 64 << 10;
const LARGEST_PIECE: usize = 256 << 10;
/// A smaller copy is over before help arrives.
const WORTH_SHARING: usize = 4 * SMALLEST_PIECE;
/// How long a helper stays awake for the next chunk of a transfer.
const STAY_AWAKE: Duration = Duration::from_micros(300);

struct Job {
    to: usize,
    from: usize,
    len: usize,
    stores: Stores,
    claimed: AtomicUsize,
    copied: AtomicUsize,
}

impl Job {
    fn work(&self) {
        let piece = (self.len / PIECES)
            .next_power_of_two()
            .clamp(SMALLEST_PIECE, LARGEST_PIECE);
        loop {
            let start = self.claimed.fetch_add(piece, Ordering::Relaxed);
            if start >= self.len {
                return;
            }
            let len = piece.min(self.len - start);
            let (from, to) = (
                (self.from + start) as *const u8,
                (self.to + start) as *mut u8,
            );
            // SAFETY: this piece is ours alone, and both ranges stay valid until `Copying` has seen
            // it counted as copied.
            unsafe { self.stores.copy(to, from, len) };
            self.copied.fetch_add(len, Ordering::Release);
        }
    }
}

/// A copy in progress. The thread that drops it takes part in the copy, and waits for its end.
#[must_use]
pub(crate) struct Copying(Option<Arc<Job>>);

impl Drop for Copying {
    fn drop(&mut self) {
        if let Some(job) = &self.0 {
            job.work();
            while job.copied.load(Ordering::Acquire) < job.len {
                std::thread::yield_now();
            }
        }
    }
}

#[derive(Default)]
struct JobSlot {
    /// Oldest first.
    jobs: VecDeque<Arc<Job>>,
    sleepers: usize,
    stopped: bool,
    /// `None` until the first copy that is worth sharing.
    helpers: Option<Vec<Thread>>,
}

impl JobSlot {
    fn drop_claimed_jobs(&mut self) {
        (self.jobs).retain(|job| job.claimed.load(Ordering::Relaxed) < job.len);
    }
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
        loop {
            let mut slot = self.lock();
            slot.drop_claimed_jobs();
            if slot.stopped {
                return;
            }
            let (job, seen) = (
                slot.jobs.front().cloned(),
                self.version.load(Ordering::Acquire),
            );
            drop(slot);
            match job {
                Some(job) => job.work(),
                None => self.wait_for_change(seen),
            }
        }
    }

    fn wait_for_change(&self, seen: u64) {
        let is_unchanged = || self.version.load(Ordering::Acquire) == seen;
        let idle_since = Instant::now();
        while is_unchanged() && idle_since.elapsed() < STAY_AWAKE {
            std::thread::yield_now();
        }
        if is_unchanged() {
            let mut slot = self.lock();
            slot.sleepers += 1;
            let woken = (self.changed).wait_timeout_while(slot, LONGEST_SLEEP, |_| is_unchanged());
            woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
        }
    }
}

pub(crate) struct CopyThreads {
    threads: Option<usize>,
    /// It is 0 until it is first asked for.
    count: AtomicUsize,
    shared: Arc<Shared>,
}

impl CopyThreads {
    pub fn new(threads: Option<usize>) -> Self {
        Self {
            threads,
            count: AtomicUsize::new(0),
            shared: Arc::default(),
        }
    }

    pub fn stores_for_download(&self, len: usize) -> Stores {
        Stores::for_download(len, || self.count() == 1)
    }

    /// Starts a copy, which has finished once the result is dropped.
    ///
    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`], until the result is dropped. It is not forgotten.
    pub unsafe fn start(
        &self,
        to: *mut u8,
        from: *const u8,
        len: usize,
        stores: Stores,
    ) -> Copying {
        if len < WORTH_SHARING || self.count() == 1 {
            // SAFETY: by this function's contract.
            unsafe { stores.copy(to, from, len) };
            return Copying(None);
        }
        let job = Arc::new(Job {
            to: to as usize,
            from: from as usize,
            len,
            stores,
            claimed: AtomicUsize::new(0),
            copied: AtomicUsize::new(0),
        });
        let mut slot = self.shared.lock();
        slot.helpers.get_or_insert_with(|| self.spawn());
        slot.drop_claimed_jobs();
        slot.jobs.push_back(job.clone());
        self.shared.publish(slot);
        Copying(Some(job))
    }

    /// How many threads share a large copy, counting its caller. Helpers inherit the CPU affinity of
    /// the thread that makes the first one, which is also what limits their number.
    pub fn count(&self) -> usize {
        // It takes no lock, because a signal handler may call `exit` here and an exit handler may copy.
        if self.count.load(Ordering::Relaxed) == 0 {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let count = self.threads.unwrap_or(DEFAULT_THREADS).clamp(1, cores);
            self.count.store(count, Ordering::Relaxed);
        }
        self.count.load(Ordering::Relaxed)
    }

    fn spawn(&self) -> Vec<Thread> {
        let start = |_| {
            let shared = self.shared.clone();
            crate::sys::thread::spawn(c"offmap-copy", STACK_BYTES, move || shared.help()).ok()
        };
        (1..self.count()).map_while(start).collect()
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
