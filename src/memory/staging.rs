//! The pinned host memory that copies of pageable memory go through.

use super::segments::{Segments, Source};
use crate::error::{Error, Result};
use crate::hal::ALIGNMENT;
use crate::pool::{Block, Kind};
use crate::sys::sync::Arc;
use crate::track::GuardedBackend;

/// Pinning costs about a millisecond per MiB, so segments start small and double.
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=4 << 20;

pub(crate) struct Staging {
    pub segments: Segments,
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
            self.staging.segments.with_pool(|pool| pool.free(block));
        }
    }
}

fn block_size(len: usize) -> u64 {
    (len as u64).max(1).next_multiple_of(ALIGNMENT)
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            segments: Segments::new(Source::Staging, ALIGNMENT),
        }
    }
}

impl Staging {
    pub fn take(self: &Arc<Self>, len: usize) -> Option<Chunk> {
        let block = (self.segments).take(|pool| pool.alloc_anywhere(block_size(len)))?;
        Some(self.chunk(block, len))
    }

    pub fn grow(self: &Arc<Self>, guarded: &GuardedBackend, len: usize) -> Result<Chunk> {
        let usual = (self.segments.reserved()).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end());
        let segment = (Kind::Small, usual.max(block_size(len)));
        let block = (self.segments).grow(guarded, segment, block_size(len), u64::MAX)?;
        let refused = || Error::Unavailable("the host has no memory to pin".into());
        Ok(self.chunk(block.ok_or_else(refused)?, len))
    }

    fn chunk(self: &Arc<Self>, block: Block, len: usize) -> Chunk {
        Chunk {
            staging: self.clone(),
            block: Some(block),
            len,
        }
    }
}
