//! Tables that turn integers into values, and refuse any integer that they did not give out.
//!
//! A handle holds a generation, the kind of its table and the index of a slot. A lookup touches
//! that slot's cache line and nothing else, so threads that use different handles do not contend.

use std::cell::UnsafeCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::status::{Failure, OFFMAP_ERROR_HANDLE, OFFMAP_ERROR_LIMIT, Outcome};

const INDEX_BITS: u32 = 24;
/// Chunk `n` holds 2^n slots, from index 2^n on. Index 0 is never used, so no handle is 0.
const CHUNKS: usize = INDEX_BITS as usize;

/// A slot's state is a generation in the upper half, this bit, and a count of references.
const OPEN: u64 = 1 << 31;
const GENERATION: u64 = !0 << 32;

/// A number that differs between two copies of this library in one process.
pub(crate) fn salt() -> u64 {
    static SALT: OnceLock<u64> = OnceLock::new();
    *SALT.get_or_init(|| {
        let mut hasher = DefaultHasher::new();
        std::ptr::from_ref(&SALT).hash(&mut hasher);
        hasher.finish() & GENERATION
    })
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A slot is vacant, then open, then closed until its last reference has gone, then vacant again.
#[repr(align(128))]
struct Slot<T> {
    state: AtomicU64,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: `value` is written only while the slot has no references, by the one thread that took the
// slot from the free list or dropped the last reference. Otherwise it is only shared.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

pub(crate) struct Table<T> {
    kind: u32,
    noun: &'static str,
    chunks: [OnceLock<Box<[Slot<T>]>>; CHUNKS],
    used: AtomicU32,
    free: Mutex<Vec<u32>>,
}

/// Keeps a value alive, even if its handle is closed meanwhile.
pub(crate) struct Ref<T: 'static> {
    table: &'static Table<T>,
    slot: &'static Slot<T>,
    index: u32,
}

impl<T> Table<T> {
    pub const fn new(kind: u8, noun: &'static str) -> Self {
        Self {
            kind: kind as u32,
            noun,
            chunks: [const { OnceLock::new() }; CHUNKS],
            used: AtomicU32::new(0),
            free: Mutex::new(Vec::new()),
        }
    }

    pub fn insert(&self, value: T) -> Outcome<u64> {
        let reused = lock(&self.free).pop();
        let index = reused.map_or_else(|| self.new_index(), Ok)?;
        let chunk = index.ilog2();
        let vacant = |_| Slot {
            state: AtomicU64::new(salt()),
            value: UnsafeCell::new(None),
        };
        let slots =
            self.chunks[chunk as usize].get_or_init(|| (0..1 << chunk).map(vacant).collect());
        let slot = &slots[(index - (1 << chunk)) as usize];
        // SAFETY: the slot is vacant, and its index is this thread's alone.
        unsafe { *slot.value.get() = Some(value) };
        let generation = slot.state.load(Ordering::Relaxed).wrapping_add(1 << 32) & GENERATION;
        slot.state.store(generation | OPEN, Ordering::Release);
        Ok(generation | u64::from(self.kind << INDEX_BITS | index))
    }

    fn new_index(&self) -> Outcome<u32> {
        let next = |used: u32| Some(used + 1).filter(|index| index >> INDEX_BITS == 0);
        let used = (self.used).fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        used.map(|used| used + 1).map_err(|_| {
            let message = format!("too many open {} handles; close some", self.noun);
            Failure::new(OFFMAP_ERROR_LIMIT, message)
        })
    }

    #[inline]
    pub fn get(&'static self, handle: u64) -> Outcome<Ref<T>> {
        self.refer(handle, 0).ok_or_else(|| self.unknown(handle))
    }

    /// Ends the handle. The value is dropped with the last reference to it.
    pub fn close(&'static self, handle: u64) -> Outcome<Ref<T>> {
        self.refer(handle, OPEN).ok_or_else(|| self.unknown(handle))
    }

    /// Takes a reference to an open slot, and clears the bits `clear` in the same step.
    #[inline]
    fn refer(&'static self, handle: u64, clear: u64) -> Option<Ref<T>> {
        let index = handle as u32 ^ self.kind << INDEX_BITS;
        let chunk = index.checked_ilog2()?;
        let slot = &self.chunks.get(chunk as usize)?.get()?[(index - (1 << chunk)) as usize];
        let wanted = handle & GENERATION | OPEN;
        let step = |state| (state & (GENERATION | OPEN) == wanted).then(|| (state + 1) & !clear);
        let taken = (slot.state).fetch_update(Ordering::Acquire, Ordering::Relaxed, step);
        taken.is_ok().then(|| Ref {
            table: self,
            slot,
            index,
        })
    }

    #[cold]
    fn unknown(&self, handle: u64) -> Failure {
        let noun = self.noun;
        let why = match handle {
            0 => "is null",
            _ if handle as u32 >> INDEX_BITS != self.kind => "is some other kind of value",
            _ => "was already closed, or comes from another copy of liboffmap",
        };
        Failure::new(
            OFFMAP_ERROR_HANDLE,
            format!("the {noun} handle {handle:#x} {why}"),
        )
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the slot was open when this reference was counted, and is not emptied or written
        // while any is.
        unsafe { (*self.slot.value.get()).as_ref().unwrap_unchecked() }
    }
}

impl<T> Drop for Ref<T> {
    #[inline]
    fn drop(&mut self) {
        if self.slot.state.fetch_sub(1, Ordering::AcqRel) & !GENERATION != 1 {
            return;
        }
        // SAFETY: the slot is closed, so it gains no references, and this was the last.
        if let Some(value) = unsafe { (*self.slot.value.get()).take() } {
            lock(&self.table.free).push(self.index);
            drop(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_closed_value_lives_until_its_last_reference_goes() -> Outcome {
        static TABLE: Table<Arc<()>> = Table::new(1, "test");
        let value = Arc::new(());
        let handle = TABLE.insert(value.clone())?;
        let held = TABLE.get(handle)?;
        TABLE.close(handle)?;
        assert!(TABLE.get(handle).is_err() && TABLE.close(handle).is_err());
        assert_eq!(Arc::strong_count(&value), 2);
        drop(held);
        assert_eq!(Arc::strong_count(&value), 1);

        let again = TABLE.insert(value)?;
        assert_eq!(again as u32, handle as u32);
        assert!(TABLE.get(handle).is_err() && TABLE.get(again).is_ok());
        Ok(())
    }

    #[test]
    fn of_threads_that_race_to_close_one_succeeds() -> Outcome {
        static TABLE: Table<usize> = Table::new(1, "test");
        let handles = (0..20_000).map(|n| TABLE.insert(n));
        let handles = handles.collect::<Outcome<Vec<_>>>()?;
        let race = || {
            let won = |&(n, handle): &(usize, &u64)| {
                assert!(TABLE.get(*handle).map_or(true, |value| *value == n));
                TABLE.close(*handle).is_ok()
            };
            handles.iter().enumerate().filter(won).count()
        };
        let wins: usize = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(race));
            threads.into_iter().filter_map(|t| t.join().ok()).sum()
        });
        assert_eq!(wins, handles.len());
        Ok(())
    }
}
