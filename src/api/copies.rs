//! The copies that a stream offers.

use std::fmt;

use super::device::Device;
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::submit::Place;
use crate::sys::sync::Ordering::Relaxed;
use crate::track::Ticket;
use crate::transfer::{Arrival, Staged, Transfers};

/// A download in progress, from [`Stream::start_download`]. It owns the memory that the device
/// writes, so it can be dropped or forgotten at any time. Awaiting it gives the bytes.
#[must_use]
pub struct Download {
    /// Dropped before the device, which frees the memory.
    staged: Staged,
    device: Device,
}

impl Download {
    /// The ticket that completes when the data has left the device.
    pub fn ticket(&self) -> &Ticket {
        &self.staged.ticket
    }

    pub(super) fn len(&self) -> usize {
        self.staged.len
    }

    /// Waits for the data and copies it to `to`, which must have the download's length.
    pub fn read(&self, to: &mut [u8]) -> Result<()> {
        if to.len() != self.staged.len {
            return Err(Error::InvalidArgument(
                "the slice and the download differ in length".into(),
            ));
        }
        // SAFETY: the slice has the right length.
        unsafe { (self.device.inner().transfers).wait_and_copy(&self.staged, to.as_mut_ptr()) }
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({} bytes)", self.staged.len)
    }
}

impl Stream {
    /// Submits a copy to the device. `from` has been read when this returns. It waits only if the
    /// stream already holds its share of staging memory.
    pub fn upload(&self, to: impl Into<Place>, from: &[u8]) -> Result<()> {
        let to = to.into();
        if !self.prepare(to, from.as_ptr(), from.len())? {
            return Ok(());
        }
        // SAFETY: a slice is readable, and the bounds were checked.
        unsafe {
            self.transfers()
                .upload(self.submitter(), to, from.as_ptr(), from.len())
        }
    }

    /// Copies from the device after the stream's earlier work, and waits for the data.
    pub fn download(&self, to: &mut [u8], from: impl Into<Place>) -> Result<()> {
        let from = from.into();
        self.prepare(from, to.as_ptr(), to.len())?;
        // SAFETY: a mutable slice is writable, and the bounds were checked.
        unsafe {
            self.transfers()
                .download(self.submitter(), to.as_mut_ptr(), from, to.len())
        }
    }

    /// Submits a copy of `len` bytes from the device into staging memory, without waiting.
    pub fn start_download(&self, from: impl Into<Place>, len: usize) -> Result<Download> {
        let from = from.into();
        self.inner().streams.check_open()?;
        from.check(&self.inner().allocator, len)?;
        Ok(Download {
            staged: self
                .transfers()
                .start_download(self.submitter(), from, len)?,
            device: self.device().clone(),
        })
    }

    /// Like [`upload`](Self::upload), but pinned memory goes to the device directly. Returns `true`
    /// if it does, and is therefore still to be read.
    ///
    /// # Safety
    ///
    /// `from` is valid for reads of `len` bytes; if it is pinned, until the copy has completed.
    pub unsafe fn upload_raw(
        &self,
        to: impl Into<Place>,
        from: *const u8,
        len: usize,
    ) -> Result<bool> {
        let to = to.into();
        if !self.prepare(to, from, len)? {
            return Ok(false);
        }
        if !self.is_pinned(from)? {
            // SAFETY: by this function's contract, and the bounds were checked.
            return unsafe { self.transfers().upload(self.submitter(), to, from, len) }
                .map(|()| false);
        }
        let mut operation = self.begin()?;
        let to = operation.resolve(to, len, true)?;
        self.transfers().uploaded.fetch_add(len as u64, Relaxed);
        // SAFETY: by this function's contract, and the operation holds the map.
        operation.call(|backend, on| unsafe { backend.upload(on, to, from, len) })?;
        Ok(true)
    }

    /// Submits a copy from the device. Returns `true` if the data is still to arrive.
    ///
    /// # Safety
    ///
    /// `to` is valid for reads and writes of `len` bytes until the data has arrived or fini has
    /// returned. If it is pinned and the copy is abandoned, it stays so for ever.
    pub unsafe fn download_raw(
        &self,
        to: *mut u8,
        from: impl Into<Place>,
        len: usize,
        arrival: Arrival,
    ) -> Result<bool> {
        let (transfers, from) = (self.transfers(), from.into());
        if !self.prepare(from, to, len)? {
            return Ok(false);
        }
        if self.is_pinned(to)? {
            let mut operation = self.begin()?;
            let from = operation.resolve(from, len, false)?;
            transfers.downloaded.fetch_add(len as u64, Relaxed);
            // SAFETY: by this function's contract, and the operation holds the map.
            operation.call(|backend, on| unsafe { backend.download(on, to, from, len) })?;
            return Ok(true);
        }
        // SAFETY: by this function's contract, and the bounds were checked.
        unsafe { transfers.download_with(self.submitter(), to, from, len, arrival) }
    }

    /// Submits a copy of `len` bytes within the device. The two ranges must not overlap.
    pub fn copy(&self, to: impl Into<Place>, from: impl Into<Place>, len: usize) -> Result<()> {
        let (to, from) = (to.into(), from.into());
        let mut operation = self.begin()?;
        let [to, from] = operation.resolve_both(to, from, len)?;
        if len == 0 || to == from {
            return Ok(());
        }
        if to.abs_diff(from) < len as u64 {
            return Err(Error::InvalidArgument(
                "the source and the destination overlap".into(),
            ));
        }
        // SAFETY: the bounds were checked, and the operation holds the maps.
        operation.call(|backend, on| unsafe { backend.copy(on, to, from, len) })
    }

    /// Submits the setting of `len` bytes to `value`.
    pub fn fill(&self, to: impl Into<Place>, value: u8, len: usize) -> Result<()> {
        let mut operation = self.begin()?;
        let to = operation.resolve(to.into(), len, true)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the bounds were checked, and the operation holds the map.
        operation.call(|backend, on| unsafe { backend.fill(on, to, value, len) })
    }

    fn transfers(&self) -> &Transfers {
        &self.inner().transfers
    }

    /// Checks a copy and clears its host range of earlier downloads. Returns whether there is
    /// anything to copy.
    fn prepare(&self, place: Place, host: *const u8, len: usize) -> Result<bool> {
        self.inner().streams.check_open()?;
        place.check(&self.inner().allocator, len)?;
        if len > 0 {
            self.transfers().downloads.complete_overlapping(host, len)?;
        }
        Ok(len > 0)
    }

    /// Whether the driver knows the memory at `host`, so that raw copies use it in stream order.
    pub fn is_pinned(&self, host: *const u8) -> Result<bool> {
        let inner = self.inner();
        // A back end may not recognise the memory of a pinned buffer, though it copies that directly.
        let staging = &inner.allocator.staging.segments;
        Ok(
            (inner.streams.guarded).call(|backend| Ok(backend.is_pinned(host)))?
                || staging.with_pool(|pool| pool.owns(host as u64)),
        )
    }
}
