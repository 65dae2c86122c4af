//! A download whose data goes to staging memory first.

use super::threads::CopyThreads;
use crate::memory::Chunk;
use crate::sys::sync::Arc;
use crate::track::Ticket;

/// A download on its way into staging memory.
pub(crate) struct Staged {
    pub chunks: Vec<Arc<Chunk>>,
    pub len: usize,
    pub ticket: Ticket,
}

impl Staged {
    /// # Safety
    ///
    /// The ticket has completed, and `to` is valid for writes of `len` bytes.
    pub unsafe fn copy_to(&self, threads: &CopyThreads, mut to: *mut u8) {
        debug_assert!(self.ticket.is_known_complete());
        for chunk in &self.chunks {
            // SAFETY: the chunks add up to `len`, and the device has finished writing them.
            unsafe {
                drop(threads.start(
                    to,
                    chunk.as_ptr(),
                    chunk.len,
                    threads.stores_for_download(self.len),
                ));
                to = to.add(chunk.len);
            }
        }
    }
}
