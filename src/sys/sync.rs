//! Locks and atomics, in one place so that a model checker can stand in for them.
//!
//! Every lock has a [`rank`], and a thread may take a lock only while all the locks that it holds
//! have a lower rank. No lock is held across a driver call or a callback. Debug builds check both
//! rules.

#[cfg(not(shuttle))]
use std as provider;
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::Arc;
use std::sync::PoisonError;

pub(crate) use provider::hint::spin_loop;
pub(crate) use provider::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use provider::thread::yield_now;
#[cfg(shuttle)]
use shuttle as provider;

pub(crate) fn sleep(duration: std::time::Duration) {
    // Only a yield tells the model checker that this thread waits for another.
    if cfg!(shuttle) {
        yield_now()
    } else {
        std::thread::sleep(duration)
    }
}

/// The order in which locks are taken.
pub(crate) mod rank {
    /// The phase of fini, which is held while the deadline is changed.
    pub const FINI_PHASE: u8 = 0;
    /// The callbacks that are ready, which is held while more are taken from a stream.
    pub const READY_CALLBACKS: u8 = 1;
    /// The pending downloads, which is held while their staging memory is released.
    pub const PENDING_DOWNLOADS: u8 = 2;
    /// Every lock that is not named here. A thread holds one of these at a time.
    pub const LEAF: u8 = 3;
    /// The list of active streams, which a stream may join under any other lock.
    pub const ACTIVE_STREAMS: u8 = 4;
}

provider::thread_local! {
    /// One bit for the rank of each lock that this thread holds. Only debug builds keep it.
    static HELD_RANKS: Cell<u8> = const { Cell::new(0) };
}

/// Checks, in debug builds, that this thread holds no lock.
#[track_caller]
pub(crate) fn assert_no_lock_is_held() {
    debug_assert_eq!(HELD_RANKS.with(Cell::get), 0, "a lock is held");
}

/// For an exit, which a signal handler may have called while this thread held a lock.
pub fn forget_held_locks() {
    HELD_RANKS.with(|held| held.set(0));
}

/// A mutex that ignores poisoning, so that one thread's panic never spreads to the host program.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T, const RANK: u8 = { rank::LEAF }>(provider::sync::Mutex<T>);

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub fn new(value: T) -> Self {
        Self(provider::sync::Mutex::new(value))
    }

    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T, RANK> {
        if cfg!(debug_assertions) {
            let held = HELD_RANKS.with(|held| held.replace(held.get() | 1 << RANK));
            assert!(held >> RANK == 0, "a lock was taken out of order");
        }
        MutexGuard(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(crate) struct MutexGuard<'a, T, const RANK: u8 = { rank::LEAF }>(
    provider::sync::MutexGuard<'a, T>,
);

impl<T, const RANK: u8> Deref for MutexGuard<'_, T, RANK> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const RANK: u8> DerefMut for MutexGuard<'_, T, RANK> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T, const RANK: u8> Drop for MutexGuard<'_, T, RANK> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD_RANKS.with(|held| held.set(held.get() & !(1 << RANK)));
        }
    }
}

/// Runs code of the caller's. A panic there, which the panic hook has reported, must neither hold
/// up what is queued behind it nor unwind into an unrelated call.
pub(crate) fn run_callback(callback: impl FnOnce()) {
    assert_no_lock_is_held();
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(callback));
}

/// Identifies a thread, also after its thread-local destructors have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThreadId(usize);

impl ThreadId {
    pub fn current() -> Self {
        provider::thread_local!(static ANCHOR: u8 = const { 0 });
        Self(ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr()))
    }
}

#[cfg(all(debug_assertions, not(shuttle)))]
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "out of order")]
    fn taking_a_lock_out_of_order_is_caught() {
        let (leaf, outer) = (Mutex::<()>::default(), Mutex::<(), 0>::default());
        let _guards = (leaf.lock(), outer.lock());
    }

    #[test]
    #[should_panic(expected = "a lock is held")]
    fn a_callback_under_a_lock_is_caught() {
        let lock = Mutex::<()>::default();
        let _guard = lock.lock();
        run_callback(|| ());
    }
}
