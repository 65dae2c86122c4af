//! Host ranges that have a copy on the device, with OpenACC's behaviour.

use bytemuck::Pod;

use super::device::Device;
use super::present_table::{Entry, HostRange, Present, References};
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::memory::{Map, MapId};
use crate::transfer::Arrival;

impl Device {
    /// Looks up a host range, which may lie anywhere inside an entry. Fails if it is only partly
    /// present.
    pub fn lookup(&self, range: HostRange) -> Result<Option<Present>> {
        self.inner().streams.check_open()?;
        self.inner().present.lock().refer(range, 0)
    }
}

impl Stream {
    /// Adds a reference to the range. If it was not present, allocates and uploads it.
    ///
    /// As in OpenACC, an empty range never gains or drops a reference.
    pub fn copy_in<T: Pod>(&self, host: &[T]) -> Result<Present> {
        let upload = |map| self.upload(map, bytemuck::cast_slice(host));
        self.enter(HostRange::of(host), upload)
    }

    /// Adds a reference to the range. If it was not present, allocates it.
    pub fn create(&self, range: HostRange) -> Result<Present> {
        self.enter(range, |_| Ok(()))
    }

    /// Drops references to the range. If none is left, downloads it, waits for the data, and
    /// releases its map. A range that is not present is left alone.
    pub fn copy_out<T: Pod>(&self, host: &mut [T], drop: References) -> Result<()> {
        let range = HostRange::of(host);
        self.exit(range, drop, |from| {
            self.download(bytemuck::cast_slice_mut(host), from)
        })
    }

    /// Like [`copy_out`](Self::copy_out), with a choice of when the data arrives.
    ///
    /// # Safety
    ///
    /// As for [`download_raw`](Self::download_raw).
    pub unsafe fn copy_out_raw(
        &self,
        host: *mut u8,
        len: usize,
        drop: References,
        arrival: Arrival,
    ) -> Result<()> {
        // SAFETY: by this function's contract.
        let download = |from| unsafe { self.download_raw(host, from, len, arrival) }.map(|_| ());
        self.exit(HostRange::new(host, len), drop, download)
    }

    /// Drops references to the range. If none is left, [releases](Self::release) its map. A range
    /// that is not present is left alone.
    pub fn delete(&self, range: HostRange, drop: References) -> Result<()> {
        self.exit(range, drop, |_| Ok(()))
    }

    /// Uploads a range that is present.
    pub fn update_device<T: Pod>(&self, host: &[T]) -> Result<()> {
        self.upload(
            self.require(HostRange::of(host))?,
            bytemuck::cast_slice(host),
        )
    }

    /// Downloads a range that is present, and waits for the data.
    pub fn update_host<T: Pod>(&self, host: &mut [T]) -> Result<()> {
        let from = self.require(HostRange::of(host))?;
        self.download(bytemuck::cast_slice_mut(host), from)
    }

    /// Like [`update_host`](Self::update_host), with a choice of when the data arrives.
    ///
    /// # Safety
    ///
    /// As for [`download_raw`](Self::download_raw).
    pub unsafe fn update_host_raw(
        &self,
        host: *mut u8,
        len: usize,
        arrival: Arrival,
    ) -> Result<()> {
        let from = self.require(HostRange::new(host, len))?;
        // SAFETY: by this function's contract.
        unsafe { self.download_raw(host, from, len, arrival) }.map(|_| ())
    }

    fn require(&self, range: HostRange) -> Result<Present> {
        let HostRange { start, len } = range;
        self.device()
            .lookup(range)?
            .ok_or(Error::NotPresent { start, len })
    }

    fn set_present(&self, map: MapId, is_present: bool) {
        if let Ok(record) = self.inner().allocator.shard_of_map(map).live(map) {
            record.is_present = is_present;
        }
    }

    fn release_present(&self, map: MapId) -> Result<()> {
        self.set_present(map, false);
        self.release(map)
    }

    fn enter(&self, range: HostRange, fill: impl FnOnce(Map) -> Result<()>) -> Result<Present> {
        let inner = self.inner();
        inner.streams.check_open()?;
        if let Some(present) = inner.present.lock().refer(range, 1)? {
            return Ok(present);
        }
        if range.len == 0 {
            return Err(Error::InvalidArgument(
                "an empty host range cannot be made present".into(),
            ));
        }
        // The map is filled before it is listed, so whoever finds it is ordered after the upload.
        let map = scopeguard::guard(self.alloc(range.len as u64)?, |map| {
            drop(self.release_present(map.id))
        });
        fill(*map)?;
        self.set_present(map.id, true);
        let mut table = inner.present.lock();
        if let Some(by_another_thread) = table.refer(range, 1)? {
            return Ok(by_another_thread);
        }
        let entry = Entry {
            map: scopeguard::ScopeGuard::into_inner(map),
            references: 1,
        };
        Ok(table.0.entry(range.start).or_insert(entry).locate(0))
    }

    fn exit(
        &self,
        range: HostRange,
        count: References,
        save: impl FnOnce(Present) -> Result<()>,
    ) -> Result<()> {
        if range.len == 0 {
            return Ok(());
        }
        let inner = self.inner();
        let mut table = inner.present.lock();
        let Some((at, entry)) = table.find(range)? else {
            return Ok(());
        };
        if count == References::One && entry.references > 1 {
            entry.references -= 1;
            return Ok(());
        }
        let present = entry.locate((range.start - at) as u64);
        let removed = table.0.remove(&at);
        drop(table);
        if let (Err(error), Some(entry)) = (save(present), removed) {
            // The device holds the only copy, so the entry goes back unless its place is taken.
            let mut table = inner.present.lock();
            let whole = HostRange::new(at as *const u8, entry.map.size as usize);
            if matches!(table.find(whole), Ok(None)) {
                table.0.insert(at, entry);
            } else {
                drop(table);
                self.release_present(present.map)?;
            }
            return Err(error);
        }
        self.release_present(present.map)
    }
}
