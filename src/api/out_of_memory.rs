//! The caller's handler for an allocation that is about to fail.

use std::cell::Cell;

use crate::error::{Error, Result};
use crate::sys::sync::{Arc, Mutex, run_callback};

type Handler = dyn Fn(&Error) -> bool + Send + Sync;

thread_local! {
    /// Keeps an allocation inside a handler from calling a handler again.
    static IS_HANDLING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(super) struct OutOfMemory(Mutex<Option<Arc<Handler>>>);

impl OutOfMemory {
    pub fn set(&self, handler: Option<Arc<Handler>>) {
        let replaced = std::mem::replace(&mut *self.0.lock(), handler);
        run_callback(|| drop(replaced));
    }

    /// Runs `allocate` again for as long as it is out of memory and the handler asks for that.
    #[inline]
    pub fn retrying<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match allocate() {
                Err(error @ Error::OutOfMemory { .. }) if !self.wants_retry(&error) => {
                    return Err(error);
                }
                Err(Error::OutOfMemory { .. }) => {}
                result => return result,
            }
        }
    }

    #[cold]
    fn wants_retry(&self, error: &Error) -> bool {
        let handler = self.0.lock().clone().filter(|_| !IS_HANDLING.get());
        let mut retry = false;
        if let Some(handler) = handler {
            IS_HANDLING.set(true);
            run_callback(|| retry = handler(error));
            IS_HANDLING.set(false);
        }
        retry
    }
}
