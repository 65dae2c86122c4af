//! Asks the CPU for memory ahead of its use. With a million maps, each record and span is a cache
//! miss, and the atomic operation of the next lock would wait for an ordinary load or store.

/// Starts to load what is at `address` into the cache. Only speed depends on this.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe, reason = "older compilers need it")]
    // SAFETY: every x86-64 CPU has this instruction, and it accesses nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    let _ = address;
}
