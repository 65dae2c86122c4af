//! The two ways in which the CPU copies a piece of a transfer.
//!
//! An ordinary store first reads its cache line from memory. For a download that is larger than the
//! caches this read is wasted, and it takes half of the memory's bandwidth. `memcpy` avoids it only
//! within one large call, and our threads copy small pieces. So x86-64 gets non-temporal stores, and
//! other processors use `memcpy` for both.

/// A download of at least this size would leave little of itself in the caches.
const LARGER_THAN_CACHES: usize = 64 << 20;
/// The same for a process with one CPU, which has only that CPU's share of them.
const LARGER_THAN_ONE_CACHE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    NonTemporal,
}

impl Stores {
    pub fn for_download(len: usize, is_alone: impl FnOnce() -> bool) -> Self {
        match len >= LARGER_THAN_CACHES || len >= LARGER_THAN_ONE_CACHE && is_alone() {
            true => Self::NonTemporal,
            false => Self::Cached,
        }
    }

    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn copy(self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: by this function's contract.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::NonTemporal => copy_non_temporal(to, from, len),
                _ => std::ptr::copy_nonoverlapping(from, to, len),
            }
        }
    }
}

/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
unsafe fn copy_non_temporal(to: *mut u8, from: *const u8, len: usize) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    const LINE: usize = 64;
    let start = ((to as usize).wrapping_neg() % LINE).min(len);
    let end = len - (len - start) % LINE;
    // SAFETY: the three parts make up the caller's ranges, and the stores of the middle one are
    // aligned. The fence orders them before any later access, as these stores require.
    unsafe {
        std::ptr::copy_nonoverlapping(from, to, start);
        for at in (start..end).step_by(size_of::<__m128i>()) {
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        _mm_sfence();
        std::ptr::copy_nonoverlapping(from.add(end), to.add(end), len - end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_temporal_stores_copy_exactly_their_range_at_any_alignment() {
        let from: Vec<u8> = (1..=255).collect();
        for (offset, len) in (0..70).flat_map(|at| [0, 1, 63, 64, 65, 200].map(|len| (at, len))) {
            let (mut to, mut expected) = ([0; 300], [0; 300]);
            expected[offset..][..len].copy_from_slice(&from[3..][..len]);
            // SAFETY: both ranges are inside their arrays.
            unsafe { Stores::NonTemporal.copy(to[offset..].as_mut_ptr(), from[3..].as_ptr(), len) };
            assert_eq!(to, expected);
        }
    }
}
