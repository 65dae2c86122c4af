//! The tasks that await a device's work.

use std::task::Waker;

use slab::Slab;

use crate::sys::sync::{Arc, Mutex};

/// Fini leaks the callbacks of abandoned work, so it needs this list to wake their tasks.
///
/// Cloning, waking and dropping a waker run the executor's code, so none of that is done under the
/// lock. A key may be woken after it has passed to another task, which does no harm.
#[derive(Default)]
pub(super) struct Wakers(Mutex<Slab<Arc<Waker>>>);

impl Wakers {
    /// Sets the waker of `key`, or adds one if there is no key yet.
    pub fn set(&self, key: &mut Option<usize>, waker: &Waker) -> usize {
        let waker = Arc::new(waker.clone());
        let Some(key) = *key else {
            return *key.insert(self.0.lock().insert(waker));
        };
        let _replaced = std::mem::replace(&mut self.0.lock()[key], waker);
        key
    }

    pub fn remove(&self, key: usize) {
        let _removed = self.0.lock().remove(key);
    }

    pub fn wake(&self, key: usize) {
        let waker = self.0.lock().get(key).cloned();
        waker.inspect(|waker| waker.wake_by_ref());
    }

    pub fn wake_all(&self) {
        let wakers: Vec<_> = self.0.lock().iter().map(|(_, w)| w.clone()).collect();
        for waker in wakers {
            crate::sys::sync::run_callback(|| waker.wake_by_ref());
        }
    }
}
