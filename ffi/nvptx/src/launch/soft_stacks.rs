//! Finds device memory for the soft stacks of an OpenMP launch.
//!
//! GCC's OpenMP code keeps each thread's stack in global memory, which the launch has to supply. A
//! set of stacks is a map on the launch's stream, so the pool reuses it once the kernel has ended.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use offmap::{Error, Map, Stream};

use crate::error::Outcome;
use crate::sys::thread::poll_until;

/// Larger sets of soft stacks are all given one size, so that one cached set serves every kernel.
const SHARED_STACKS: u64 = 32 << 20;

#[derive(Default)]
pub struct SoftStacks {
    largest: AtomicU64,
    /// The number of launches that are allocating or holding a set.
    claims: AtomicUsize,
    /// The number of sets released so far.
    releases: AtomicU64,
}

impl SoftStacks {
    /// Calls `launch` with the address of a set of `bytes`. The set is allocated and released on the
    /// stream, so it is that launch's until the kernel ends.
    pub fn with<T>(
        &self,
        stream: &Stream,
        bytes: u64,
        launch: impl FnOnce(u64) -> Outcome<T>,
    ) -> Outcome<T> {
        let stacks = loop {
            let releases = self.releases.load(SeqCst);
            self.claims.fetch_add(1, SeqCst);
            let error = match self.alloc(stream, bytes) {
                Ok(stacks) => break stacks,
                Err(error) => error,
            };
            self.claims.fetch_sub(1, SeqCst);
            // The pool waits only for sets that have been released.
            if !matches!(error, Error::OutOfMemory { .. }) || !self.has_release_after(releases)? {
                return Err(error.into());
            }
        };
        scopeguard::defer! {
            drop(stream.release(stacks.id));
            self.releases.fetch_add(1, SeqCst);
            self.claims.fetch_sub(1, SeqCst);
        }
        launch(stacks.address)
    }

    /// Waits for the count of releases to pass `seen`, for as long as another launch may have a set.
    fn has_release_after(&self, seen: u64) -> offmap::Result<bool> {
        let has_passed = || self.releases.load(SeqCst) != seen;
        poll_until(|| (self.claims.load(SeqCst) == 0 || has_passed()).then(has_passed))
    }

    fn alloc(&self, stream: &Stream, bytes: u64) -> offmap::Result<Map> {
        if bytes <= SHARED_STACKS {
            return stream.alloc(bytes);
        }
        let largest = self.largest.fetch_max(bytes, Relaxed).max(bytes);
        stream.alloc(largest).or_else(|_| {
            self.largest.store(bytes, Relaxed);
            stream.alloc(bytes)
        })
    }
}
