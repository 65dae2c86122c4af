//! Finds device memory for the soft stacks of an OpenMP launch.
//!
//! GCC's OpenMP code keeps each thread's stack in global memory, which the launch has to supply. A
//! set of stacks is a map on the launch's stream, so the pool reuses it once the kernel has ended.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use offmap::{Error, Stream};

use crate::error::Outcome;
use crate::sys::thread::poll_until;

#[derive(Default)]
pub struct SoftStacks {
    /// The number of launches that are allocating or holding a set.
    claims: AtomicUsize,
    /// The number of sets released so far.
    releases: AtomicU64,
}

impl SoftStacks {
    /// Calls `launch` with the address of `count` stacks of `bytes` each, aligned to that size as the
    /// checks for overflow require. The set is allocated and released on the stream,
    /// so it is that launch's until the kernel ends.
    pub fn with<T>(
        &self,
        stream: &Stream,
        (count, bytes): (u64, u64),
        launch: impl FnOnce(u64) -> Outcome<T>,
    ) -> Outcome<T> {
        let stacks = loop {
            let releases = self.releases.load(SeqCst);
            self.claims.fetch_add(1, SeqCst);
            let error = match stream.alloc_resident((count + 1) * bytes, "a kernel's stacks") {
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
        launch(stacks.address.next_multiple_of(bytes))
    }

    /// Waits for the count of releases to pass `seen`, for as long as another launch may have a set.
    fn has_release_after(&self, seen: u64) -> offmap::Result<bool> {
        let has_passed = || self.releases.load(SeqCst) != seen;
        poll_until(|| (self.claims.load(SeqCst) == 0 || has_passed()).then(has_passed))
    }
}
