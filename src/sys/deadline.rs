//! How threads wait: by polling, so that one deadline can interrupt every wait.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::sys::sync::{self, AtomicBool, Mutex, Ordering, ThreadId};

/// How long a caller's wait keeps its CPU, as CUDA's own does. Some systems sleep for at least a
/// millisecond, which is a hundredth of this.
const BUSY_WAIT: Duration = Duration::from_millis(100);

/// The time at which a device's waits end. It can only be brought forward.
#[derive(Debug, Default)]
pub(crate) struct Deadline {
    is_set: AtomicBool,
    at: Mutex<Option<Instant>>,
    exempt: Mutex<Option<ThreadId>>,
}

impl Deadline {
    pub fn shorten(&self, timeout: Option<Duration>) {
        let Some(new) = timeout.and_then(|timeout| Instant::now().checked_add(timeout)) else {
            return;
        };
        let mut at = self.at.lock();
        *at = Some(at.map_or(new, |old| old.min(new)));
        self.is_set.store(true, Ordering::Release);
    }

    /// Names the thread that runs the program's exit handlers. The deadline does not end its waits,
    /// because a handler that waits for the device needs the results.
    pub fn exempt(&self, thread: Option<ThreadId>) {
        *self.exempt.lock() = thread;
    }

    pub fn time(&self) -> Option<Instant> {
        *self.at.lock()
    }

    /// Starts an ordinary wait.
    pub fn waiter(&self) -> Waiter<'_> {
        Waiter {
            deadline: self,
            started: None,
            strict: false,
        }
    }

    /// Starts a wait of fini itself. The deadline ends it on any thread, even the exempt one.
    pub fn strict_waiter(&self) -> Waiter<'_> {
        Waiter {
            strict: true,
            ..self.waiter()
        }
    }
}

/// The state of one wait.
pub(crate) struct Waiter<'a> {
    deadline: &'a Deadline,
    started: Option<Instant>,
    strict: bool,
}

impl Waiter<'_> {
    pub fn waited(&self) -> Duration {
        self.started
            .map_or(Duration::ZERO, |started| started.elapsed())
    }

    /// Lets some time pass before the next poll, or fails if the deadline has.
    pub fn pause(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.deadline.is_set.load(Ordering::Acquire)
            && self.deadline.time().is_some_and(|time| now >= time)
            && (self.strict || *self.deadline.exempt.lock() != Some(ThreadId::current()))
        {
            return Err(Error::Interrupted);
        }
        back_off_after(BUSY_WAIT, now - *self.started.get_or_insert(now));
        Ok(())
    }
}

/// Pauses in a wait that the program did not ask for. Such a wait gives up its CPU sooner.
pub(crate) fn back_off(waited: Duration) {
    back_off_after(BUSY_WAIT / 10, waited);
}

/// Spins, then yields, and from `sleep_after` on sleeps for a small part of the time `waited`.
fn back_off_after(sleep_after: Duration, waited: Duration) {
    if waited < Duration::from_micros(50) {
        sync::spin_loop();
    } else if waited < sleep_after {
        sync::yield_now();
    } else {
        sync::sleep((waited / 200).min(Duration::from_millis(1)));
    }
}
