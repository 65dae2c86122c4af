//! The pinned host memory that copies of pageable memory go through.

use std::sync::OnceLock;

use super::segments::{Segments, Source};
use crate::error::{Error, Result};
use crate::hal::ALIGNMENT;
use crate::pool::{Block, Kind};
use crate::sys::sync::Arc;
use crate::track::GuardedBackend;

/// Pinning costs about a millisecond per MiB, so segments start small and double.
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 256 << 10..=4 << 20;
/// A larger chunk has a segment to itself, so that no small one can keep that from going back.
const LARGEST_SHARING: u64 = 8 << 20;

pub(crate) struct Staging {
    pub segments: Segments,
    /// Called when a chunk has been dropped and some segment holds none.
    pub on_idle: OnceLock<Box<dyn Fn() + Send + Sync>>,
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
        let Staging { segments, on_idle } = &*self.staging;
        segments.with_pool(|pool| pool.free(self.block.take()));
        if let Some(on_idle) = on_idle.get().filter(|_| segments.idle() > 0) {
            on_idle();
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
            on_idle: OnceLock::new(),
        }
    }
}

impl Staging {
    pub fn take(self: &Arc<Self>, len: usize) -> Option<Chunk> {
        let block = self.segments.take(|pool| match block_size(len) {
            size @ ..=LARGEST_SHARING => pool.alloc_anywhere(size),
            size => pool.alloc(size, u64::MAX),
        })?;
        Some(self.chunk(block, len))
    }

    pub(super) fn grow(self: &Arc<Self>, guarded: &GuardedBackend, len: usize) -> Result<Chunk> {
        let usual = (self.segments.reserved()).clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end());
        let segment = match block_size(len) {
            size @ ..=LARGEST_SHARING => (Kind::Small, usual.max(size)),
            size => (Kind::Single, size),
        };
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
