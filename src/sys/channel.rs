//! A channel to one of [our threads](crate::sys::thread). The receiver sleeps on a condition variable,
//! because the channel's own blocking calls use a thread-local with a destructor.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::TryRecvError;

use super::thread::LONGEST_SLEEP;

/// Messages come in bursts, so the receiver yields this often before it sleeps.
const YIELDS: usize = 8;

#[derive(Default)]
struct Wakeup {
    asleep: AtomicBool,
    lock: Mutex<()>,
    signal: Condvar,
}

/// Wakes the receiver on request, and when dropped.
struct Waker(Arc<Wakeup>);

impl Waker {
    fn wake(&self) {
        // With the receiver's fence: either it sees what was sent, or this sees it asleep.
        fence(Ordering::SeqCst);
        if self.0.asleep.load(Ordering::Relaxed) && self.0.asleep.swap(false, Ordering::Relaxed) {
            drop(self.0.lock.lock());
            self.0.signal.notify_one();
        }
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        self.wake();
    }
}

pub(crate) struct Sender<T> {
    /// Dropped first, so that the receiver wakes to find it gone.
    channel: crossbeam_channel::Sender<T>,
    waker: Waker,
}

pub(crate) struct Receiver<T> {
    channel: crossbeam_channel::Receiver<T>,
    wakeup: Arc<Wakeup>,
}

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let wakeup = Arc::<Wakeup>::default();
    let sender = Sender {
        channel: sender,
        waker: Waker(wakeup.clone()),
    };
    (
        sender,
        Receiver {
            channel: receiver,
            wakeup,
        },
    )
}

impl<T> Sender<T> {
    /// Returns whether the receiver is still there.
    pub fn send(&self, message: T) -> bool {
        let sent = self.channel.send(message).is_ok();
        self.waker.wake();
        sent
    }
}

impl<T> std::fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.channel.fmt(f)
    }
}

impl<T> Receiver<T> {
    pub fn try_receive(&self) -> Result<T, TryRecvError> {
        self.channel.try_recv()
    }

    /// Waits for a message. Returns `None` once the sender is gone and nothing is left.
    pub fn receive(&self) -> Option<T> {
        for _ in 0..YIELDS {
            match self.try_receive() {
                Err(TryRecvError::Empty) => std::thread::yield_now(),
                result => return result.ok(),
            }
        }
        loop {
            match self.receive_within(LONGEST_SLEEP) {
                Err(TryRecvError::Empty) => {}
                result => return result.ok(),
            }
        }
    }

    /// Waits for a message, for at most `timeout` and perhaps for less.
    pub fn receive_within(&self, timeout: Duration) -> Result<T, TryRecvError> {
        let wakeup = &*self.wakeup;
        let lock = wakeup.lock.lock().unwrap_or_else(PoisonError::into_inner);
        wakeup.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let mut result = self.try_receive();
        if matches!(result, Err(TryRecvError::Empty)) {
            drop(wakeup.signal.wait_timeout(lock, timeout));
            result = self.try_receive();
        }
        wakeup.asleep.store(false, Ordering::Relaxed);
        result
    }
}
