//! What waits for a stream's tickets, apart from maps: values to drop and callbacks to run.

use std::collections::VecDeque;

use crate::sys::sync::{AtomicBool, AtomicUsize, Mutex, Ordering};

pub(crate) type Callback = Box<dyn FnOnce() + Send>;

/// A value that an operation uses, and the bytes of staging memory that it holds.
pub(crate) struct Kept {
    pub _value: Box<dyn Send>,
    pub bytes: usize,
}

#[derive(Default)]
struct Queues {
    kept: VecDeque<(u64, Kept)>,
    kept_bytes: usize,
    deferred: VecDeque<(u64, Callback)>,
    /// The latest ticket at each of the last few calls of `throttle`.
    checkpoints: VecDeque<u64>,
}

/// Entries leave in the order they came, and are dropped or run after the lock is released.
#[derive(Default)]
pub(crate) struct PendingWork {
    /// Whether anything waits. It lets the collector skip a stream without taking its lock.
    occupied: AtomicBool,
    operations: AtomicUsize,
    queues: Mutex<Queues>,
}

impl PendingWork {
    fn edit<T>(&self, edit: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = self.queues.lock();
        let result = edit(&mut queues);
        let occupied = !queues.kept.is_empty() || !queues.deferred.is_empty();
        self.occupied.store(occupied, Ordering::SeqCst);
        result
    }

    pub fn is_empty(&self) -> bool {
        !self.occupied.load(Ordering::Acquire)
    }

    pub(super) fn keep(&self, number: u64, kept: Kept) {
        self.edit(|queues| {
            queues.kept_bytes += kept.bytes;
            queues.kept.push_back((number, kept));
        });
    }

    /// The latest ticket that keeps a value.
    pub fn last_kept(&self) -> Option<u64> {
        self.queues.lock().kept.back().map(|(number, _)| *number)
    }

    /// The oldest ticket that keeps a value, if the values hold more than `limit` bytes.
    pub fn oldest_kept_over(&self, limit: usize) -> Option<u64> {
        let queues = self.queues.lock();
        let oldest = queues.kept.front().map(|(number, _)| *number);
        oldest.filter(|_| queues.kept_bytes > limit)
    }

    #[must_use]
    pub fn take_kept(&self, completed: impl Fn(u64) -> bool) -> Vec<Kept> {
        self.edit(|queues| {
            let done: Vec<_> = take_front(&mut queues.kept, completed).collect();
            queues.kept_bytes -= done.iter().map(|kept| kept.bytes).sum::<usize>();
            done
        })
    }

    /// Returns how many callbacks now wait.
    pub(super) fn defer(&self, number: u64, callback: Callback) -> usize {
        self.edit(|queues| {
            queues.deferred.push_back((number, callback));
            queues.deferred.len()
        })
    }

    /// Moves the callbacks that may run to the end of `ready`.
    pub fn take_deferred(&self, completed: impl Fn(u64) -> bool, ready: &mut VecDeque<Callback>) {
        self.edit(|queues| ready.extend(take_front(&mut queues.deferred, completed)));
    }

    /// Counts an operation, and returns how many there have been.
    pub fn count_operation(&self) -> usize {
        self.operations.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Remembers ticket `number`, and returns the one that was remembered `lag` calls ago.
    pub fn throttle(&self, number: u64, lag: usize) -> Option<u64> {
        let checkpoints = &mut self.queues.lock().checkpoints;
        checkpoints.push_back(number);
        if checkpoints.len() > lag {
            checkpoints.pop_front()
        } else {
            None
        }
    }
}

fn take_front<T>(
    queue: &mut VecDeque<(u64, T)>,
    completed: impl Fn(u64) -> bool,
) -> impl Iterator<Item = T> {
    let count = queue.iter().take_while(|(n, _)| completed(*n)).count();
    queue.drain(..count).map(|(_, entry)| entry)
}
