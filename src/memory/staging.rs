//! The pinned host memory that copies of ordinary memory go through.

use std::ptr::NonNull;

use crate::error::Result;
use crate::hal::{ALIGNMENT, Backend};
use crate::pool::{Block, Pool, Segment};
use crate::sys::sync::{Arc, AtomicU64, Mutex, Ordering};
use crate::track::GuardedBackend;

/// Pinning costs about a millisecond per MiB, so segments start small and double.
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=4 << 20;

#[derive(Default)]
pub(crate) struct Staging {
    pool: Mutex<Pool>,
    reserved: AtomicU64,
}

/// Staging memory, which goes back to the pool when dropped. An operation that uses it keeps it.
pub(crate) struct Chunk {
    staging: Arc<Staging>,
    block: Option<Block>,
    pub len: usize,
}

impl Chunk {
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.as_ref().map_or(0, |block| block.address) as *mut u8
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.staging.pool.lock().free(block);
        }
    }
}

fn block_size(len: usize) -> u64 {
    (len as u64).max(1).next_multiple_of(ALIGNMENT)
}

impl Staging {
    pub fn take(self: &Arc<Self>, len: usize) -> Option<Chunk> {
        let block = self.pool.lock().alloc_anywhere(block_size(len))?;
        Some(self.chunk(block, len))
    }

    pub fn grow(self: &Arc<Self>, guarded: &GuardedBackend, len: usize) -> Result<Chunk> {
        let (made_for, reserved) = (block_size(len), self.reserved.load(Ordering::Relaxed));
        let size = (reserved.clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end())).max(made_for);
        guarded.call(|backend| {
            let address = backend.alloc_staging(size as usize)?.as_ptr() as u64;
            self.reserved.fetch_add(size, Ordering::Relaxed);
            let segment = Segment {
                address,
                size,
                made_for,
            };
            let block = self.pool.lock().add(segment);
            Ok(self.chunk(block, len))
        })
    }

    fn chunk(self: &Arc<Self>, block: Block, len: usize) -> Chunk {
        Chunk {
            staging: self.clone(),
            block: Some(block),
            len,
        }
    }

    /// Frees the segments that hold no chunk, and returns whether that was all of them.
    pub fn free_idle(&self, backend: &dyn Backend) -> bool {
        loop {
            let Some(segment) = self.pool.lock().remove_idle(0) else {
                return self.pool.lock().segments().is_empty();
            };
            if let Some(memory) = NonNull::new(segment.address as *mut u8) {
                // SAFETY: it came from `alloc_staging`, and every operation keeps its chunks.
                let _ = unsafe { backend.free_staging(memory, segment.size as usize) };
            }
        }
    }
}
