//! Copies between the host and the device.
//!
//! Pageable memory goes through pinned staging memory, chunk by chunk, so that the bus and the CPU
//! work at the same time. The copy threads are given the next chunk before they finish the last, so
//! they never wait for the caller. The driver is given the caller's memory only if that is pinned, or
//! for a large raw download that one thread would have to make alone.

mod downloads;
mod staged;
mod stores;
mod threads;

use std::collections::VecDeque;

use self::downloads::PendingDownloads;
pub(crate) use self::staged::Staged;
use self::stores::Stores;
use self::threads::{CopyThreads, Copying};
use crate::config::Config;
use crate::error::Result;
use crate::memory::Chunk;
use crate::submit::{Operation, Place, Submitter};
use crate::sys::sync::{Arc, AtomicU64, Ordering::Relaxed};
use crate::track::Streams;

/// Up to this size an upload is as fast from the heap as from pinned memory.
const TINY: usize = 4096;
/// One thread copies fastest if the chunks in flight stay in the processor's caches.
const CHUNK_FOR_ONE_THREAD: usize = 1 << 20;
/// Above this size, one thread may empty staging memory more slowly than the driver does.
const FASTER_BY_THE_DRIVER: usize = 256 << 10;
/// The most that the driver downloads in one call, which no deadline can interrupt.
const DRIVER_PIECE: usize = 64 << 20;
/// The chunks of one download that are in flight at once.
const CHUNKS_AHEAD: usize = 3;

/// When a [raw download](crate::Stream::download_raw) reaches pageable memory. Pinned memory is written
/// by the device itself, in stream order, whichever is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arrival {
    /// Before the call returns.
    OnReturn,
    /// Inside the first wait or poll, on any thread, that finds it complete; inside a later copy of
    /// the same host range; or inside a fini that drains, unless the process is exiting.
    OnWait,
    /// Like `OnWait`, for a destination such as a stack frame, which stays mapped but may have been
    /// put to another use. The data is dropped if the destination has changed, or once the process
    /// is exiting.
    OnWaitIfUnchanged,
}

/// Owns the threads that copy on the host, and the downloads that are still in staging memory.
pub(crate) struct Transfers {
    streams: Arc<Streams>,
    pub downloads: PendingDownloads,
    pub threads: Arc<CopyThreads>,
    pub uploaded: AtomicU64,
    pub downloaded: AtomicU64,
}

impl Transfers {
    pub fn new(streams: Arc<Streams>, config: &Config) -> Self {
        let threads = Arc::new(CopyThreads::new(config.copy_threads));
        Self {
            downloads: PendingDownloads::new(streams.clone(), threads.clone()),
            streams,
            threads,
            uploaded: AtomicU64::new(0),
            downloaded: AtomicU64::new(0),
        }
    }

    /// The largest chunk for now. It grows with the bytes moved, which pay for the pinning.
    fn largest_chunk(&self) -> usize {
        let moved = self.uploaded.load(Relaxed) + self.downloaded.load(Relaxed);
        (moved / 64).next_power_of_two().clamp(512 << 10, 8 << 20) as usize
    }

    /// The offset and length of each chunk of a transfer.
    fn chunks(&self, len: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
        // Only a long transfer gains from the largest chunks.
        let size = ((len / 8).min(4 << 20).max(len / 32))
            .next_power_of_two()
            .clamp(256 << 10, self.largest_chunk());
        let size = match size > CHUNK_FOR_ONE_THREAD && self.threads.count() == 1 {
            true => CHUNK_FOR_ONE_THREAD,
            false => size,
        };
        (0..len)
            .step_by(size)
            .map(move |at| (at, size.min(len - at)))
    }

    /// Staging memory for a copy on this stream. With `wait`, a stream that already holds its share
    /// waits for its oldest chunk.
    fn chunk(&self, on: Submitter, len: usize, wait: bool) -> Result<Chunk> {
        let (streams, timeline) = (&*self.streams, on.timeline);
        let staging = &on.collector.allocator.staging;
        let share = match streams.guarded.backend.queue_depth() {
            Some(_) => CHUNKS_AHEAD * self.largest_chunk(),
            // Where no driver would block the host either, running ahead is only bounded.
            None => 64 << 20,
        };
        let mut swept = false;
        loop {
            if let Some(chunk) = staging.take(len) {
                return Ok(chunk);
            }
            if !std::mem::replace(&mut swept, true) {
                for other in streams.active().iter().filter(|t| !t.pending.is_empty()) {
                    other.refresh(&streams.guarded)?;
                    other.drop_kept();
                }
            } else if let Some(oldest) = timeline.pending.oldest_kept_over(share).filter(|_| wait) {
                timeline.wait(&streams.guarded, oldest, &mut streams.deadline.waiter())?;
                timeline.drop_kept();
            } else {
                return on.collector.allocator.grow_staging(len);
            }
        }
    }

    /// Uploads through staging. The source has been read when this returns.
    ///
    /// # Safety
    ///
    /// `from` is valid for reads of `len` bytes, and `len` bytes fit at `to`.
    pub unsafe fn upload(
        &self,
        on: Submitter,
        to: Place,
        from: *const u8,
        len: usize,
    ) -> Result<()> {
        let submit = |source: *const u8, owner: Box<dyn Send>, at, len, staged| {
            let mut operation = Operation::begin(on)?;
            let to = operation.resolve(to.add(at), len, true)?;
            operation.keep_staging(owner, staged);
            self.uploaded.fetch_add(len as u64, Relaxed);
            // SAFETY: the operation keeps the source, and holds the map or the caller vouches for
            // the address.
            operation.call(|backend, on| unsafe { backend.upload(on, to, source, len) })
        };
        if len <= TINY && self.streams.guarded.backend.queues_heap_uploads() {
            let mut copy = Vec::<u8>::with_capacity(len);
            // SAFETY: by this function's contract, and the vector has room.
            unsafe { std::ptr::copy_nonoverlapping(from, copy.as_mut_ptr(), len) };
            return submit(copy.as_ptr(), Box::new(copy), 0, len, 0);
        }
        let submit_when_full = |(copying, chunk, at): (Copying, Chunk, usize)| {
            drop(copying);
            let len = chunk.len;
            submit(chunk.as_ptr(), Box::new(chunk), at, len, len)?;
            on.timeline.want_event();
            Ok(())
        };
        let mut filling = None;
        for (at, len) in self.chunks(len) {
            let chunk = self.chunk(on, len, true)?;
            // SAFETY: by this function's contract, and the chunk is ours alone. A tuple drops its
            // fields in order, so even after an error the copy ends before the chunk is released.
            let copying = unsafe {
                self.threads
                    .start(chunk.as_ptr(), from.add(at), len, Stores::Cached)
            };
            (filling.replace((copying, chunk, at))).map_or(Ok(()), submit_when_full)?;
        }
        filling.map_or(Ok(()), submit_when_full)
    }

    /// Submits a download into new chunks. The bounds of `from` have been checked.
    fn stage(
        &self,
        on: Submitter,
        from: Place,
        parts: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Staged> {
        let mut staged = Staged {
            chunks: Vec::new(),
            len: 0,
            ticket: on.timeline.ticket(0),
        };
        for (at, len) in parts {
            let chunk = Arc::new(self.chunk(on, len, false)?);
            let mut operation = Operation::begin(on)?;
            let from = operation.resolve(from.add(at), len, false)?;
            operation.keep(chunk.clone());
            let to = chunk.as_ptr();
            // SAFETY: the operation keeps the chunk, and holds the map or the place's maker vouches
            // for the address.
            operation.call(|backend, on| unsafe { backend.download(on, to, from, len) })?;
            self.downloaded.fetch_add(len as u64, Relaxed);
            staged.ticket = operation.finish();
            staged.chunks.push(chunk);
            staged.len += len;
        }
        on.timeline
            .record_event(&self.streams.guarded, staged.ticket.number)?;
        Ok(staged)
    }

    /// Downloads through staging, and returns when the data has arrived. The device never touches
    /// `to`, so an error leaves nothing in flight towards it.
    ///
    /// # Safety
    ///
    /// `to` is valid for writes of `len` bytes, and `len` bytes fit at `from`.
    pub unsafe fn download(
        &self,
        on: Submitter,
        to: *mut u8,
        from: Place,
        len: usize,
    ) -> Result<()> {
        let mut parts = self.chunks(len);
        let (mut in_flight, stores) = (VecDeque::new(), self.threads.stores_for_download(len));
        let mut emptying = None;
        loop {
            for part in parts.by_ref().take(CHUNKS_AHEAD - in_flight.len()) {
                in_flight.push_back((part.0, self.stage(on, from, [part].into_iter())?));
            }
            let Some((at, staged)) = in_flight.pop_front() else {
                return Ok(());
            };
            self.streams
                .wait_for(std::slice::from_ref(&staged.ticket))?;
            on.timeline.drop_kept();
            let chunk = staged.chunks[0].as_ptr();
            // SAFETY: by this function's contract, and the part's one chunk has arrived. A tuple
            // drops its fields in order, so the copy ends before the chunk is released.
            let copying = unsafe { self.threads.start(to.add(at), chunk, staged.len, stores) };
            drop(emptying.replace((copying, staged)));
        }
    }

    /// Like [`download`](Self::download), but has the driver copy all except the first bytes, if it
    /// can. Staging those waits for the stream in a way that fini can interrupt.
    ///
    /// # Safety
    ///
    /// As for `download`, and `len` is more than [`TINY`].
    unsafe fn download_by_the_driver(
        &self,
        on: Submitter,
        to: *mut u8,
        from: Place,
        len: usize,
    ) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.download(on, to, from, TINY) }?;
        for at in (TINY..len).step_by(DRIVER_PIECE) {
            // SAFETY: the offset is inside the caller's range.
            let (to, piece) = (unsafe { to.add(at) }, DRIVER_PIECE.min(len - at));
            let mut operation = Operation::begin(on)?;
            let address = operation.resolve(from.add(at), piece, false)?;
            // SAFETY: by this function's contract, and the copy has ended when the call returns.
            let is_done = operation
                .call(|backend, on| unsafe { backend.download_and_wait(on, to, address, piece) })?;
            if !is_done {
                drop(operation);
                // SAFETY: by this function's contract.
                return unsafe { self.download(on, to, from.add(at), len - at) };
            }
            self.downloaded.fetch_add(piece as u64, Relaxed);
        }
        Ok(())
    }

    /// Submits a download into staging memory. The bounds of `from` have been checked.
    pub fn start_download(&self, on: Submitter, from: Place, len: usize) -> Result<Staged> {
        self.stage(on, from, self.chunks(len))
    }

    /// Waits for a download to reach staging memory, and copies it to `to`.
    ///
    /// # Safety
    ///
    /// `to` is valid for writes of the download's length.
    pub unsafe fn wait_and_copy(&self, staged: &Staged, to: *mut u8) -> Result<()> {
        self.streams
            .wait_for(std::slice::from_ref(&staged.ticket))?;
        // SAFETY: by this function's contract, and the ticket has completed.
        unsafe { staged.copy_to(&self.threads, to) };
        staged.ticket.timeline.drop_kept();
        Ok(())
    }

    /// Downloads to pageable memory. Returns whether the data is still to arrive.
    ///
    /// # Safety
    ///
    /// `to` is valid for reads and writes of `len` bytes until the data has arrived or fini has
    /// returned, and `len` bytes fit at `from`.
    pub unsafe fn download_with(
        &self,
        on: Submitter,
        to: *mut u8,
        from: Place,
        len: usize,
        arrival: Arrival,
    ) -> Result<bool> {
        if arrival == Arrival::OnReturn || len > downloads::MAX_BYTES {
            let download = match len > FASTER_BY_THE_DRIVER && self.threads.count() == 1 {
                true => Self::download_by_the_driver,
                false => Self::download,
            };
            // SAFETY: by this function's contract.
            return unsafe { download(self, on, to, from, len) }.map(|()| false);
        }
        self.downloads.make_room(len)?;
        let staged = self.start_download(on, from, len)?;
        // SAFETY: by this function's contract.
        unsafe { (self.downloads).add(to, staged, arrival == Arrival::OnWaitIfUnchanged) }?;
        Ok(true)
    }
}
