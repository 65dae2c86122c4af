//! The public face of a device.

use std::fmt;

use crate::backend::cuda::Cuda;
use crate::backend::host::{self, Host};
use crate::backend::{Backend, DevicePtr, RawStream};
use crate::config::{Config, FiniPolicy};
use crate::error::{Error, Result};
use crate::fini::FiniReport;
use crate::maps::{Map, MapId};
use crate::state::Core;
use crate::stats::{MapInfo, Stats};
use crate::stream::{Stream, StreamOptions};
use crate::sync::Arc;
use crate::timeline::{Origin, Ticket};

/// Device memory with its streams. Clones share one device.
///
/// A device is open until [`fini`](Self::fini), which runs with the [configured](Config::fini)
/// policy when the last clone and the last stream are dropped.
#[derive(Clone)]
pub struct Device(Arc<Owner>);

struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        let core = self.0.clone();
        let fini = move || drop(core.fini(core.config.fini));
        // A kernel that drops the last handle must not wait for its own stream.
        if !host::is_stream_thread()
            || crate::thread::spawn(c"offmap-fini", 2 << 20, fini.clone()).is_err()
        {
            fini();
        }
    }
}

impl Device {
    /// Opens a device over any back end.
    pub fn new(backend: impl Backend, config: Config) -> Result<Self> {
        Ok(Self(Arc::new(Owner(Core::new(Box::new(backend), config)?))))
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

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.0
    }

    /// The back end's short name, such as `cuda` or `host`.
    pub fn backend_name(&self) -> &str {
        self.core().link.backend.name()
    }

    /// The settings that the device was opened with.
    pub fn config(&self) -> &Config {
        &self.core().config
    }

    /// Creates a stream that is ordered against no other.
    pub fn create_stream(&self) -> Result<Stream> {
        self.create_stream_with(&StreamOptions::default())
    }

    /// Creates a stream with a name, or one that is ordered against the default stream.
    pub fn create_stream_with(&self, options: &StreamOptions) -> Result<Stream> {
        let core = self.core();
        let _open = core.submissions.enter()?;
        let raw = core
            .link
            .call(|backend| backend.create_stream(options.blocking))?;
        let timeline = core.add_timeline(options.name.as_deref(), raw, Origin::Created);
        Ok(Stream::new(self.clone(), timeline))
    }

    /// Tracks a stream of the caller's, which may also carry work that offmap is not told of. It is
    /// never destroyed here. Only the name is taken from `options`.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of this device's back end, and stays valid until the returned value has
    /// been dropped or fini has returned.
    pub unsafe fn adopt_stream(&self, raw: RawStream, options: &StreamOptions) -> Result<Stream> {
        let core = self.core();
        let _open = core.submissions.enter()?;
        let timeline = core.add_timeline(options.name.as_deref(), raw, Origin::Adopted);
        Ok(Stream::new(self.clone(), timeline))
    }

    /// The driver's default stream, if it has one.
    pub fn default_stream(&self) -> Option<Stream> {
        let timelines = self.core().link.timelines();
        let default = timelines.first().filter(|timeline| timeline.is_default())?;
        Some(Stream::new(self.clone(), default.clone()))
    }

    /// Allocates a map whose uses will all be named, in copies and [operations](crate::Operation).
    /// Its contents are unspecified. [`Stream::alloc`] is faster when the first use is known.
    ///
    /// Short of memory, it collects, waits for released maps, trims and tries again before it fails.
    pub fn alloc(&self, bytes: u64) -> Result<Map> {
        self.core().alloc(bytes, true)
    }

    /// Allocates a map that any stream may use without saying so. Its release waits for everything
    /// submitted to the device until then, so one slow stream delays its reuse. An
    /// [operation](crate::Operation) counts as submitted once it has been finished or dropped.
    pub fn alloc_untracked(&self, bytes: u64) -> Result<Map> {
        self.core().alloc(bytes, false)
    }

    /// Releases a map without waiting. Its memory is reused once its uses have completed. After
    /// fini has begun, this does nothing.
    pub fn release(&self, map: MapId) -> Result<()> {
        self.core().release(map, None)
    }

    /// The address and size of a live map.
    pub fn map(&self, map: MapId) -> Result<Map> {
        self.core().shard_of_map(map).describe(map)
    }

    /// The live [untracked](Self::alloc_untracked) map that holds `address`, in its bytes or in the
    /// padding after them.
    pub fn find_untracked(&self, address: DevicePtr) -> Option<Map> {
        self.core().shard(0).find(address)
    }

    /// Whether `address` lies in memory that the pool holds, be it in a map or not. With
    /// [`find_untracked`](Self::find_untracked), this tells a freed address from a foreign one.
    pub fn owns(&self, address: DevicePtr) -> bool {
        self.core().memory.owns(address)
    }

    /// Whether a ticket's work has completed. If so, it has the effects of a [wait](Self::wait).
    pub fn poll(&self, ticket: &Ticket) -> Result<bool> {
        let core = self.core();
        core.check_own(&ticket.timeline)?;
        let done = ticket.timeline.poll(&core.link, ticket.number)?;
        if done {
            self.after_waiting_for(ticket)?;
        }
        Ok(done)
    }

    /// Waits for a ticket's work. Afterwards its downloads have landed, and what its kernels
    /// printed has appeared.
    pub fn wait(&self, ticket: &Ticket) -> Result<()> {
        self.core().check_own(&ticket.timeline)?;
        self.core().wait_for(std::slice::from_ref(ticket))?;
        self.after_waiting_for(ticket)
    }

    fn after_waiting_for(&self, ticket: &Ticket) -> Result<()> {
        let core = self.core();
        core.link.call(|backend| backend.flush_output())?;
        core.land_completed()?;
        core.finish_backlog(&ticket.timeline);
        Ok(())
    }

    /// [Waits](Self::wait) for all work on all streams, and collects.
    pub fn synchronize(&self) -> Result<()> {
        let core = self.core();
        core.wait_for(&core.horizons())?;
        core.link.call(|backend| backend.flush_output())?;
        core.land_completed()?;
        self.collect()
    }

    /// Reclaims the maps and runs the callbacks whose work has completed. It never waits, and is
    /// never required: other calls collect as they need to.
    pub fn collect(&self) -> Result<()> {
        self.core().collect().map(drop)
    }

    /// Gives cached memory back to the driver until at most `keep` bytes are left, as far as whole
    /// segments allow. Where the driver's free waits for the device, so does this.
    pub fn trim(&self, keep: u64) -> Result<()> {
        self.core().trim(keep)
    }

    /// If released maps and the cache together exceed the cache limit, waits for the device and
    /// trims to the limit. That happens in the background anyway; call this before another library
    /// needs the memory.
    pub fn give_way(&self) -> Result<()> {
        let core = self.core();
        if !core.memory.is_over_limit() {
            return Ok(());
        }
        core.collect()?;
        if core.memory.pending() > 0 {
            core.wait_for(&core.horizons())?;
        }
        core.trim(core.memory.cache_limit)
    }

    /// The size of the device's memory in bytes.
    pub fn total_memory(&self) -> u64 {
        self.core().memory.capacity
    }

    /// The bytes that the driver has free, and those that the pool holds for no live map.
    pub fn available_memory(&self) -> Result<u64> {
        let stats = self.stats();
        let free = self.core().link.call(|backend| backend.free_memory())?;
        Ok(free.saturating_add(stats.cached_bytes + stats.pending_bytes))
    }

    /// Collects, and returns the accounts.
    pub fn stats(&self) -> Stats {
        // After a fault or fini the accounts stand as they are.
        let _ = self.collect();
        self.core().stats()
    }

    /// The accounts as last known, with no driver call and no callback.
    pub fn peek_stats(&self) -> Stats {
        self.core().stats()
    }

    /// Collects, and lists every map that is live or active.
    pub fn maps(&self) -> Vec<MapInfo> {
        let mut maps = Vec::new();
        self.core().survey(|map| maps.push(map));
        maps
    }

    /// The [fault](Error::Fault), if one has been seen.
    pub fn fault(&self) -> Option<Error> {
        self.core().link.check().err()
    }

    /// Tells the device of an error from a driver call that the caller made itself. A fault is
    /// remembered and comes back with its suspects; any other error comes back as it is.
    pub fn note_error(&self, error: Error) -> Error {
        self.core().link.note(error)
    }

    /// Starts the deadline of fini ahead of fini itself, from an exit handler.
    ///
    /// The device stays open. At the deadline, every other thread's wait ends with
    /// [`Error::Interrupted`]. The report of fini counts the maps that are active now, and fini
    /// writes to none of the caller's memory.
    pub fn begin_exit(&self, policy: FiniPolicy) {
        self.core().begin_exit(policy);
    }

    /// Waits for all work so far, but no longer than the deadline that
    /// [`begin_exit`](Self::begin_exit) set. No download lands.
    pub fn drain(&self) -> Result<()> {
        self.core().drain()
    }

    /// Closes the device: drains or abandons the active maps, and frees what can be freed.
    ///
    /// It ends within the policy's timeout, plus under a second if other threads are stuck in the
    /// driver. It may be called again, from any thread or from a callback, and gives the same
    /// report. If any work is left unfinished, nothing at all is freed. In a forked child it does
    /// nothing.
    pub fn fini(&self, policy: FiniPolicy) -> FiniReport {
        self.core().fini(policy)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({} {})", self.backend_name(), self.core().id)
    }
}
