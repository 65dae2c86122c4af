//! Lets many threads use a resource, without a lock, until one thread closes it.

use std::time::Instant;

use super::deadline::back_off;
use crate::error::{Error, Result};
use crate::sys::sync::{AtomicUsize, Ordering};

const CLOSED: usize = 1 << (usize::BITS - 1);
/// One thread has the gate to itself, and the others wait to enter.
const EXCLUSIVE: usize = CLOSED >> 1;

/// A gate starts open and is closed for good. Once it is closed and empty, nobody is inside or can get in.
#[derive(Debug, Default)]
pub(crate) struct Gate(AtomicUsize);

/// Proof of being inside a [`Gate`].
#[derive(Debug)]
pub(crate) struct GateGuard<'a>(&'a Gate, usize);

impl Gate {
    pub fn enter(&self) -> Result<GateGuard<'_>> {
        // A caller that is turned away is never counted, so that such callers cannot keep it occupied.
        let admit = |state| (state & (CLOSED | EXCLUSIVE) == 0).then_some(state + 1);
        let mut started = None;
        loop {
            match (self.0).fetch_update(Ordering::Acquire, Ordering::Acquire, admit) {
                Ok(_) => return Ok(GateGuard(self, 1)),
                Err(state) if state & CLOSED != 0 => return Err(Error::Closed),
                Err(_) => back_off(started.get_or_insert_with(Instant::now).elapsed()),
            }
        }
    }

    /// Enters the gate if it is open and empty, and keeps other threads waiting until the guard is
    /// dropped. The caller must not enter it again meanwhile.
    pub fn try_enter_alone(&self) -> Option<GateGuard<'_>> {
        let entered = (self.0).compare_exchange(0, EXCLUSIVE, Ordering::Acquire, Ordering::Relaxed);
        entered.ok().map(|_| GateGuard(self, EXCLUSIVE))
    }

    pub fn close(&self) {
        self.0.fetch_or(CLOSED, Ordering::AcqRel);
    }

    pub fn is_closed(&self) -> bool {
        self.0.load(Ordering::Acquire) & CLOSED != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0.load(Ordering::Acquire) & !CLOSED == 0
    }
}

impl Drop for GateGuard<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Ordering::Release);
    }
}
