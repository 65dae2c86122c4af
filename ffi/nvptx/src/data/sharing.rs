//! Memory that the host and the device both reach, which is managed or page-locked.

use std::ffi::c_void;

use super::blocks::Blocks;
use crate::error::Outcome;

impl Blocks {
    /// Allocates managed memory. Any block of the host device is as good as managed.
    pub fn alloc_managed(&self, bytes: usize) -> Outcome<u64> {
        let Some(gpu) = self.context.engine.gpu() else {
            return Ok(self.context.device.alloc_untracked(bytes as u64)?.address);
        };
        self.context.with_room(|| Ok(gpu.alloc_managed(bytes)?))
    }

    /// # Safety
    ///
    /// `address` came from [`alloc_managed`](Self::alloc_managed), and is freed once.
    pub unsafe fn free_managed(&self, address: u64) -> Outcome<()> {
        match self.context.engine.gpu() {
            // SAFETY: by this function's contract.
            Some(gpu) => self.when_idle(|| unsafe { gpu.free(address) }),
            None => self.free(address),
        }
    }

    /// Returns null if there is no such memory left. The host device copies as fast from any memory.
    pub fn alloc_page_locked(&self, bytes: usize) -> Outcome<*mut c_void> {
        match self.context.engine.gpu() {
            Some(gpu) => Ok(gpu.alloc_pinned(bytes, 0)?),
            None => {
                self.context.check.share_heap();
                // SAFETY: `malloc` has no preconditions.
                Ok(unsafe { libc::malloc(bytes) })
            }
        }
    }

    /// # Safety
    ///
    /// `memory` came from [`alloc_page_locked`](Self::alloc_page_locked), and is freed once.
    pub unsafe fn free_page_locked(&self, memory: *mut c_void) -> Outcome<()> {
        // SAFETY: by this function's contract.
        self.when_idle(|| unsafe {
            match self.context.engine.gpu() {
                Some(gpu) => return gpu.free_pinned(memory),
                None => libc::free(memory),
            }
            Ok(())
        })
    }

    /// Whether all the addresses from `start` to `end` are in allocations that a kernel can use.
    pub fn can_reach(&self, mut start: u64, end: u64) -> Outcome<bool> {
        while start < end {
            let block = || self.context.device.find_untracked(start);
            let known_until = match self.context.engine.gpu() {
                Some(gpu) => gpu.end_of_allocation(start)?,
                None => block().map_or(0, |map| map.address + map.size),
            };
            if known_until <= start {
                return Ok(false);
            }
            start = known_until;
        }
        Ok(true)
    }
}
