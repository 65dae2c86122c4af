//! Runs deferred callbacks: in order, one at a time for the whole device, and under no lock.

use std::collections::VecDeque;

use crate::sys::sync::{AtomicU64, AtomicUsize, Mutex, Ordering, ThreadId, rank, run_callback};
use crate::track::Callback;
use crate::track::Timeline;

#[derive(Default)]
struct Ready {
    queue: VecDeque<Callback>,
    /// The thread that is working through the queue. Others leave their callbacks to it.
    runner: Option<ThreadId>,
    /// Set by fini. No callback starts afterwards.
    closed: bool,
}

#[derive(Default)]
pub(crate) struct Callbacks {
    ready: Mutex<Ready, { rank::READY_CALLBACKS }>,
    /// Deferred, and not yet returned from.
    outstanding: AtomicUsize,
    /// What the pool has grown by since none was outstanding. A callback may release maps, so this
    /// much may be memory that only waits for the device.
    growth: AtomicU64,
}

impl Callbacks {
    /// Returns how many of the stream's callbacks now wait.
    pub fn defer(&self, timeline: &Timeline, callback: Callback) -> usize {
        self.outstanding.fetch_add(1, Ordering::AcqRel);
        timeline.defer(callback)
    }

    /// Whether waiting can let a callback run. From inside one it cannot.
    pub fn are_outstanding(&self) -> bool {
        self.outstanding.load(Ordering::Acquire) > 0 && !self.is_running_here()
    }

    pub fn is_running_here(&self) -> bool {
        self.ready.lock().runner == Some(ThreadId::current())
    }

    pub fn is_running_elsewhere(&self) -> bool {
        (self.ready.lock().runner).is_some_and(|runner| runner != ThreadId::current())
    }

    pub fn note_growth(&self, bytes: u64) {
        if self.are_outstanding() {
            self.growth.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    pub fn bytes_at_stake(&self) -> u64 {
        match self.are_outstanding() {
            true => self.growth.load(Ordering::Relaxed),
            false => 0,
        }
    }

    pub fn run_completed(&self, timeline: &Timeline) {
        let mut ready = self.ready.lock();
        if ready.closed {
            return;
        }
        let completed = |number| timeline.has_completed(number);
        timeline.pending.take_deferred(completed, &mut ready.queue);
        if ready.runner.is_some() {
            return;
        }
        while let Some(callback) = ready.queue.pop_front() {
            ready.runner = Some(ThreadId::current());
            drop(ready);
            run_callback(callback);
            if self.outstanding.fetch_sub(1, Ordering::AcqRel) == 1 {
                self.growth.store(0, Ordering::Relaxed);
            }
            ready = self.ready.lock();
        }
        ready.runner = None;
    }

    /// Makes sure that no callback starts after fini.
    pub fn close(&self) {
        let mut ready = self.ready.lock();
        ready.closed = true;
        ready.queue.drain(..).for_each(std::mem::forget);
    }
}
