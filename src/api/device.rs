//! The handle to a device.

use std::fmt;
use std::time::Duration;

use super::inner::DeviceInner;
use super::stats::Stats;
use crate::collect::Request;
use crate::config::{Config, FiniPolicy};
use crate::error::{Error, Result};
use crate::fini::FiniReport;
use crate::hal::cuda::Cuda;
use crate::hal::host::{self, Host};
use crate::hal::{Backend, DevicePtr};
use crate::memory::{Map, MapId, MapInfo};
use crate::sys::sync::{Arc, Ordering};
use crate::track::Ticket;

/// Device memory with its streams. Clones share one device.
///
/// A device is open until [`fini`](Self::fini), which runs with the [configured](Config::fini)
/// policy when the last clone and the last stream are dropped.
#[derive(Clone)]
pub struct Device(Arc<Owner>);

/// Runs fini when the last handle is dropped. A buffer holds the device's parts without this.
struct Owner(Arc<DeviceInner>);

impl Drop for Owner {
    fn drop(&mut self) {
        let inner = self.0.clone();
        let fini = move || drop(inner.close(inner.config.fini));
        // A kernel that drops the last handle must not wait for its own stream.
        if !host::is_stream_thread()
            || crate::sys::thread::spawn(c"offmap-fini", 2 << 20, fini.clone()).is_err()
        {
            fini();
        }
    }
}

impl Device {
    /// Opens a device over any back end.
    pub fn new(backend: impl Backend, config: Config) -> Result<Self> {
        let inner = Arc::new(DeviceInner::new(Box::new(backend), config)?);
        Ok(Self(Arc::new(Owner(inner))))
    }

    /// Opens a [host device](Host) of `capacity` bytes, [set up by the environment](Config::from_env).
    pub fn host(capacity: u64) -> Result<Self> {
        Self::new(Host::new(capacity), Config::from_env()?)
    }

    /// Opens an [NVIDIA GPU](Cuda), [set up by the environment](Config::from_env).
    pub fn cuda(ordinal: usize) -> Result<Self> {
        let config = Config::from_env()?;
        Self::new(Cuda::new(ordinal)?, config)
    }

    /// Opens an [AMD GPU](crate::backend::hip::Hip), [set up by the environment](Config::from_env).
    #[cfg(feature = "hip")]
    pub fn hip(ordinal: usize) -> Result<Self> {
        let config = Config::from_env()?;
        Self::new(crate::hal::hip::Hip::new(ordinal)?, config)
    }

    pub(super) fn inner(&self) -> &Arc<DeviceInner> {
        &self.0.0
    }

    /// The back end's short name, such as `cuda` or `host`.
    pub fn backend_name(&self) -> &str {
        self.inner().streams.guarded.backend.name()
    }

    /// The settings that the device was opened with.
    pub fn config(&self) -> &Config {
        &self.inner().config
    }

    /// Allocates a map whose uses will all be named, in copies and [operations](crate::Operation).
    /// Its contents are unspecified. [`Stream::alloc`](crate::Stream::alloc) is faster when the first use is known.
    ///
    /// Short of memory, it collects, waits for released maps, trims, gives other processes a moment to
    /// do the same, and [spills](Config::spill) if it may, before it fails.
    pub fn alloc(&self, bytes: u64) -> Result<Map> {
        self.alloc_for_any_stream(bytes, true)
    }

    /// Allocates a map that any stream may use without saying so. Its release waits for everything
    /// submitted to the device until then, so one slow stream delays its reuse. An
    /// [operation](crate::Operation) counts as submitted once it has been finished or dropped.
    pub fn alloc_untracked(&self, bytes: u64) -> Result<Map> {
        self.alloc_for_any_stream(bytes, false)
    }

    fn alloc_for_any_stream(&self, bytes: u64, tracked: bool) -> Result<Map> {
        let inner = self.inner();
        (inner.out_of_memory).retrying(|| inner.collector.alloc(Request::new(bytes), tracked))
    }

    /// Has `handler` called with the [error](Error::OutOfMemory) before an allocation fails, in
    /// place of any earlier handler. The allocation is tried again for as long as it returns `true`.
    ///
    /// It runs on the thread that allocates, under no lock, and may call anything. It is not called
    /// for an allocation of its own, nor by [`try_alloc`](crate::Stream::try_alloc). Fini drops it,
    /// so one that owns a clone of the device keeps that open until [`fini`](Self::fini) is called.
    ///
    /// ```
    /// use std::sync::Mutex;
    /// use offmap::{Buffer, Device};
    ///
    /// let device = Device::host(64 << 20)?;
    /// let stream = device.create_stream()?;
    /// let cache = Mutex::new(vec![Buffer::<u8>::new(&stream, 40 << 20)?]);
    /// device.on_out_of_memory(move |_| cache.lock().is_ok_and(|mut cache| cache.pop().is_some()));
    ///
    /// let _large = Buffer::<u8>::new(&stream, 40 << 20)?;
    /// assert!(Buffer::<u8>::new(&stream, 40 << 20).is_err());
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn on_out_of_memory(&self, handler: impl Fn(&Error) -> bool + Send + Sync + 'static) {
        self.inner().out_of_memory.set(Some(Arc::new(handler)));
    }

    /// Releases a map without waiting. Its memory is reused once its uses have completed. After
    /// fini has begun, this does nothing.
    pub fn release(&self, map: MapId) -> Result<()> {
        self.inner().collector.release(map, None)
    }

    /// The address and size of a live map.
    pub fn map(&self, map: MapId) -> Result<Map> {
        self.inner().allocator.shard_of_map(map).describe(map)
    }

    /// The live [untracked](Self::alloc_untracked) map that holds `address`, in its bytes or in the
    /// padding after them.
    pub fn find_untracked(&self, address: DevicePtr) -> Option<Map> {
        self.inner().allocator.find_untracked(address)
    }

    /// Whether `address` lies in memory that the pool holds, be it in a map or not. With
    /// [`find_untracked`](Self::find_untracked), this tells a freed address from a foreign one.
    pub fn owns(&self, address: DevicePtr) -> bool {
        self.inner().allocator.pools.owns(address)
    }

    /// Whether a ticket's work has completed. If so, it has the effects of a [wait](Self::wait).
    pub fn poll(&self, ticket: &Ticket) -> Result<bool> {
        self.inner().poll(ticket)
    }

    /// Waits for a ticket's work. Afterwards its downloads have arrived, and what its kernels
    /// printed has appeared.
    pub fn wait(&self, ticket: &Ticket) -> Result<()> {
        self.inner().streams.check_own(&ticket.timeline)?;
        self.inner()
            .streams
            .wait_for(std::slice::from_ref(ticket))?;
        self.inner().after_waiting_for(ticket)
    }

    /// [Waits](Self::wait) for a ticket's work for at most `timeout`, and returns whether it has
    /// completed.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let device = offmap::Device::host(64 << 20)?;
    /// let stream = device.create_stream()?;
    /// let (go_on, signal) = std::sync::mpsc::channel::<()>();
    /// stream.begin()?.run(move || _ = signal.recv())?;
    ///
    /// assert!(!device.wait_timeout(&stream.ticket(), Duration::from_millis(5))?);
    /// drop(go_on);
    /// assert!(stream.synchronize_timeout(Duration::from_secs(60))?);
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn wait_timeout(&self, ticket: &Ticket, timeout: Duration) -> Result<bool> {
        let mut waiter = self.inner().streams.deadline.waiter();
        while !self.poll(ticket)? {
            if waiter.waited() >= timeout {
                return Ok(false);
            }
            waiter.pause()?;
        }
        Ok(true)
    }

    /// [Waits](Self::wait) for all work on all streams, and collects.
    pub fn synchronize(&self) -> Result<()> {
        let inner = self.inner();
        inner
            .streams
            .wait_for(&inner.streams.tickets_for_all_work())?;
        inner
            .streams
            .guarded
            .call(|backend| backend.flush_output())?;
        inner.transfers.downloads.complete_finished()?;
        self.collect()?;
        inner.allocator.free_overdue();
        Ok(())
    }

    /// Reclaims the maps and runs the callbacks whose work has completed. It never waits, and is
    /// never required: other calls collect as they need to.
    pub fn collect(&self) -> Result<()> {
        self.inner().collector.collect().map(drop)
    }

    /// Gives cached memory back to the driver until at most `keep` bytes are left, as far as whole
    /// segments allow. Where the driver's free waits for the device, so does this. Pinned host memory
    /// is trimmed likewise, after a wait for the copies that use it if they hold more than `keep`.
    pub fn trim(&self, keep: u64) -> Result<()> {
        self.inner().collector.trim(keep)
    }

    /// If released maps and the cache together exceed the cache limit, waits for the device and
    /// trims to the limit. That happens in the background anyway; call this before another library
    /// needs the memory.
    pub fn give_way(&self) -> Result<()> {
        self.inner().collector.give_way()
    }

    /// The size of the device's memory in bytes.
    pub fn total_memory(&self) -> u64 {
        self.inner().allocator.pools.limits.capacity
    }

    /// The size of the largest map that the device has room for, within the
    /// [memory limit](Config::memory_limit) and without spilling. Smaller maps may also fit in gaps
    /// that this does not count.
    pub fn available_memory(&self) -> Result<u64> {
        // After a fault or fini, the call below reports it.
        let (inner, _) = (self.inner(), self.collect());
        inner.allocator.pools.available(&inner.streams.guarded)
    }

    /// Makes maps [spill](Config::spill) early enough to leave at least `bytes` on the device for
    /// [resident](crate::Stream::alloc_resident) ones. The largest figure given holds, up to half of
    /// the device or of its memory limit.
    pub fn keep_room(&self, bytes: u64) {
        let limits = &self.inner().allocator.pools.limits;
        (limits.resident_room).fetch_max(bytes.min(limits.device / 2), Ordering::Relaxed);
    }

    /// Collects, and returns the accounts.
    pub fn stats(&self) -> Stats {
        // After a fault or fini the accounts stand as they are.
        let _ = self.collect();
        self.peek_stats()
    }

    /// The accounts as last known, with no driver call and no callback.
    pub fn peek_stats(&self) -> Stats {
        Stats::read(&self.inner().allocator, &self.inner().transfers)
    }

    /// Starts the peaks in the [accounts](Stats) again from the present figures. The pool sizes its
    /// cache by the live peak, so it may then also hold less.
    ///
    /// ```
    /// let device = offmap::Device::host(64 << 20)?;
    /// device.release(device.alloc(1 << 20)?.id)?;
    ///
    /// device.reset_peaks();
    /// device.alloc(256)?;
    /// assert_eq!(device.stats().peak_live_bytes, 256);
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn reset_peaks(&self) {
        for segments in self.inner().allocator.all_segments() {
            segments.reset_peaks();
        }
    }

    /// Collects, and lists every map that is live or active.
    pub fn maps(&self) -> Vec<MapInfo> {
        let mut maps = Vec::new();
        self.inner().collector.for_each_map(|map, _| maps.push(map));
        maps
    }

    /// The [fault](Error::Fault), if one has been seen.
    pub fn fault(&self) -> Option<Error> {
        self.inner().streams.guarded.check().err()
    }

    /// Tells the device of an error from a driver call that the caller made itself. A fault is
    /// remembered and comes back with its suspects; any other error comes back as it is.
    pub fn note_error(&self, error: Error) -> Error {
        self.inner().streams.guarded.note(error)
    }

    /// Starts the deadline of fini ahead of fini itself, from an exit handler.
    ///
    /// The device stays open. At the deadline, every other thread's wait ends with
    /// [`Error::Interrupted`]. The report of fini counts the maps that are active now, and fini
    /// writes to none of the caller's memory.
    pub fn begin_exit(&self, policy: FiniPolicy) {
        self.inner().fini.begin_exit(policy);
    }

    /// Waits for all work so far, but no longer than the deadline that
    /// [`begin_exit`](Self::begin_exit) set. It completes no download.
    pub fn drain(&self) -> Result<()> {
        self.inner().fini.drain()
    }

    /// Closes the device: drains or abandons the active maps, and frees what can be freed.
    ///
    /// It ends within the policy's timeout, plus under a second if other threads are stuck in the
    /// driver. It may be called again, from any thread or from a callback, and gives the same
    /// report. If any work is left unfinished, nothing at all is freed. In a forked child it does
    /// nothing.
    pub fn fini(&self, policy: FiniPolicy) -> FiniReport {
        self.inner().close(policy)
    }
}

/// Two values are equal if they are clones of one device.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Device({} {})",
            self.backend_name(),
            self.inner().streams.id
        )
    }
}
