//! Downloads that stay in staging memory until a wait completes them, by copying their data to the
//! caller's memory.
//!
//! Only the caller's own waits and polls write to the caller's memory. So nothing is written to a
//! stack frame or an object that has gone when the program exits without waiting.

use std::collections::BTreeMap;

use super::staged::Staged;
use super::threads::CopyThreads;
use crate::error::{Error, Result};
use crate::sys::sync::{Arc, AtomicBool, Mutex, Ordering, rank};
use crate::track::{Streams, Ticket};

/// Beyond either limit, a new download first waits for an earlier one.
pub(super) const MAX_BYTES: usize = 256 << 20;
const MAX_COUNT: usize = 4096;

struct PendingDownload {
    staged: Staged,
    /// For a destination that may be gone by then: what it held. It is written only if it still
    /// holds that.
    expected: Option<Box<[u8]>>,
}

#[derive(Default)]
struct Pending {
    /// By destination. The ranges do not overlap.
    by_start: BTreeMap<usize, PendingDownload>,
    bytes: usize,
}

pub(crate) struct PendingDownloads {
    streams: Arc<Streams>,
    threads: Arc<CopyThreads>,
    any: AtomicBool,
    /// Fini has dropped downloads, so no wait can say any more that its data has arrived.
    cancelled: AtomicBool,
    /// It stays locked during the copy, so that a thread which finds a download gone also finds its data.
    pending: Mutex<Pending, { rank::PENDING_DOWNLOADS }>,
}

impl PendingDownloads {
    pub fn new(streams: Arc<Streams>, threads: Arc<CopyThreads>) -> Self {
        Self {
            streams,
            threads,
            any: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
            pending: Mutex::default(),
        }
    }

    fn retain(&self, mut keep: impl FnMut(usize, &PendingDownload) -> bool) {
        let Pending { by_start, bytes } = &mut *self.pending.lock();
        by_start.retain(|start, download| keep(*start, download));
        *bytes = by_start.values().map(|download| download.staged.len).sum();
        self.any.store(!by_start.is_empty(), Ordering::Release);
    }

    pub fn cancel_conditional(&self) {
        self.retain(|_, download| download.expected.is_none());
    }

    pub fn cancel_all(&self) {
        self.retain(|_, _| {
            self.cancelled.store(true, Ordering::Release);
            false
        });
    }

    fn check_none_cancelled(&self) -> Result<()> {
        match self.cancelled.load(Ordering::Acquire) {
            true => Err(Error::Closed),
            false => Ok(()),
        }
    }

    fn tickets_overlapping(&self, start: usize, len: usize) -> Vec<Ticket> {
        let pending = self.pending.lock();
        let before_end = pending.by_start.range(..start.saturating_add(len)).rev();
        let overlapping = before_end.take_while(|(at, download)| *at + download.staged.len > start);
        overlapping
            .map(|(_, download)| download.staged.ticket.clone())
            .collect()
    }

    fn ticket_in_the_way_of(&self, len: usize) -> Option<Ticket> {
        let pending = self.pending.lock();
        let full = pending.bytes + len > MAX_BYTES || pending.by_start.len() >= MAX_COUNT;
        // One from the middle, so that many complete for each look through the table.
        let middle = full.then_some(pending.by_start.len() / 2)?;
        let download = pending.by_start.values().nth(middle)?;
        Some(download.staged.ticket.clone())
    }

    /// Completes earlier downloads until one of `len` bytes is within the limits.
    pub(super) fn make_room(&self, len: usize) -> Result<()> {
        while let Some(ticket) = self.ticket_in_the_way_of(len) {
            self.streams.wait_for(&[ticket])?;
            self.complete_finished()?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `to` is valid for reads and writes of the download's length until it completes or is cancelled.
    pub(super) unsafe fn add(&self, to: *mut u8, staged: Staged, if_unchanged: bool) -> Result<()> {
        // SAFETY: by this function's contract.
        let held = || unsafe { std::slice::from_raw_parts(to, staged.len) }.into();
        let expected = if_unchanged.then(held);
        let mut pending = self.pending.lock();
        // Looked at under the lock, so that nothing is added after fini has cancelled the rest.
        if self.streams.submissions.is_closed() {
            return Err(Error::Closed);
        }
        pending.bytes += staged.len;
        (pending.by_start).insert(to as usize, PendingDownload { staged, expected });
        self.any.store(true, Ordering::Release);
        Ok(())
    }

    /// Completes the earlier downloads into this host range, before another copy reads or writes it.
    pub fn complete_overlapping(&self, start: *const u8, len: usize) -> Result<()> {
        if !self.any.load(Ordering::Acquire) {
            return Ok(());
        }
        let tickets = self.tickets_overlapping(start as usize, len);
        if tickets.is_empty() {
            return Ok(());
        }
        self.streams.wait_for(&tickets)?;
        self.complete_finished()
    }

    /// Completes every download that has reached staging memory, on whichever stream: the caller may
    /// have waited for it by way of another.
    pub fn complete_finished(&self) -> Result<()> {
        if !self.any.load(Ordering::Acquire) {
            return self.check_none_cancelled();
        }
        let mut timelines = BTreeMap::new();
        for download in self.pending.lock().by_start.values() {
            let ticket = &download.staged.ticket;
            if !ticket.is_known_complete() {
                timelines.insert(ticket.timeline.id, ticket.timeline.clone());
            }
        }
        for timeline in timelines.values() {
            timeline.refresh(&self.streams.guarded)?;
        }
        self.retain(|start, PendingDownload { staged, expected }| {
            if !staged.ticket.is_known_complete() {
                return true;
            }
            let to = start as *mut u8;
            // SAFETY: by the contract of `add`, and the download has completed.
            unsafe {
                let held = || std::slice::from_raw_parts(to, staged.len);
                if expected
                    .as_deref()
                    .is_none_or(|expected| expected == held())
                {
                    staged.copy_to(&self.threads, to);
                }
            }
            false
        });
        self.check_none_cancelled()
    }
}
