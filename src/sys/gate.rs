//! Lets many threads use a resource, without a lock, until one thread closes it.

use crate::error::{Error, Result};
use crate::sys::sync::{AtomicUsize, Ordering};

const CLOSED: usize = 1 << (usize::BITS - 1);

/// A gate starts open and is closed for good. Once it is closed and empty, nobody is inside or can get in.
#[derive(Debug, Default)]
pub(crate) struct Gate(AtomicUsize);

/// Proof of being inside a [`Gate`].
#[derive(Debug)]
pub(crate) struct GateGuard<'a>(&'a Gate);

impl Gate {
    pub fn enter(&self) -> Result<GateGuard<'_>> {
        // A caller that is turned away is never counted, so that such callers cannot keep it occupied.
        let admit = |state| (state & CLOSED == 0).then_some(state + 1);
        let entered = self
            .0
            .fetch_update(Ordering::Acquire, Ordering::Acquire, admit);
        entered.map(|_| GateGuard(self)).map_err(|_| Error::Closed)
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
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}
