//! The plugin's locks.
//!
//! Each lock has a rank, and a thread may take only a lock that ranks above all those it holds. Most
//! are leaves, under which nothing else is taken. Debug builds check this order, and also that no
//! lock is held across a call to the driver. Poisoning is ignored, so that one panic does not fail
//! every later call.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError};

/// The list of a device's OpenACC queues.
pub const QUEUES: u8 = 1;
/// The observer's record of a device.
pub const RECORD: u8 = 2;
/// The process's report.
pub const REPORT: u8 = 4;
const LEAF: u8 = 8;

thread_local! {
    /// The sum of the ranks that this thread holds. Only debug builds keep it.
    static HELD: Cell<u8> = const { Cell::new(0) };
}

pub fn debug_assert_none_held() {
    debug_assert_eq!(HELD.get(), 0, "a lock is held across a driver call");
}

/// For an exit, which a signal handler may have called while this thread held a lock.
pub fn forget_held() {
    if cfg!(debug_assertions) {
        HELD.set(0);
    }
}

#[derive(Default)]
pub struct Mutex<T, const RANK: u8 = LEAF>(sync::Mutex<T>);

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T, RANK> {
        if cfg!(debug_assertions) {
            assert!(HELD.get() < RANK, "locks are taken out of order");
            HELD.set(HELD.get() + RANK);
        }
        Guard(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub struct Guard<'a, T, const RANK: u8>(sync::MutexGuard<'a, T>);

impl<T, const RANK: u8> Deref for Guard<'_, T, RANK> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const RANK: u8> DerefMut for Guard<'_, T, RANK> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T, const RANK: u8> Drop for Guard<'_, T, RANK> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.set(HELD.get() - RANK);
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "out of order"]
    fn nothing_is_taken_under_a_leaf() {
        let (record, leaf) = (Mutex::<(), RECORD>::default(), Mutex::<()>::default());
        let _held = leaf.lock();
        drop(record.lock());
    }

    #[test]
    fn locks_in_order_may_be_released_in_any_order() {
        let (record, leaf) = (Mutex::<(), RECORD>::default(), Mutex::<()>::default());
        drop((record.lock(), leaf.lock()));
        debug_assert_none_held();
    }

    #[test]
    #[should_panic = "across a driver call"]
    fn a_held_lock_is_noticed() {
        let leaf = Mutex::<()>::default();
        let _held = leaf.lock();
        debug_assert_none_held();
    }
}
