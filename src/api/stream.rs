//! Streams, and how a device creates them.

use std::fmt;
use std::time::{Duration, Instant};

use super::device::Device;
use super::inner::DeviceInner;
use crate::collect::Request;
use crate::error::{Error, Result};
use crate::hal::RawStream;
use crate::memory::{Map, MapId};
use crate::submit::{Operation, Submitter};
use crate::sys::deadline::back_off;
use crate::sys::sync::Arc;
use crate::track::{Origin, Ticket, Timeline};

/// A stream's deferred callbacks are polled whenever this many more have piled up.
const DEFERRED_PER_POLL: usize = 8;
/// How long a poll gives the event of an idle stream to complete.
const EVENT_DELAY: Duration = Duration::from_millis(10);

/// How to make a [`Stream`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Its name in errors and reports. The default is `stream N`, by order of creation.
    pub name: Option<String>,
    /// Whether it and the driver's default stream wait for each other.
    pub blocking: bool,
}

/// A queue of work on a [`Device`]. Several threads may submit to it at once.
///
/// Dropping it does not wait. Its work goes on, and its maps are reclaimed as usual.
pub struct Stream {
    device: Device,
    timeline: Arc<Timeline>,
}

impl Device {
    /// Creates a stream that is ordered against no other.
    pub fn create_stream(&self) -> Result<Stream> {
        self.create_stream_with(&StreamOptions::default())
    }

    /// Creates a stream with a name, or one that is ordered against the default stream.
    pub fn create_stream_with(&self, options: &StreamOptions) -> Result<Stream> {
        let inner = self.inner();
        let _open = inner.streams.submissions.enter()?;
        let raw = inner
            .streams
            .guarded
            .call(|backend| backend.create_stream(options.blocking))?;
        let timeline = inner
            .streams
            .add(options.name.as_deref(), raw, Origin::Created);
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
        let inner = self.inner();
        let _open = inner.streams.submissions.enter()?;
        let timeline = inner
            .streams
            .add(options.name.as_deref(), raw, Origin::Adopted);
        Ok(Stream::new(self.clone(), timeline))
    }

    /// The driver's default stream, if it has one.
    pub fn default_stream(&self) -> Option<Stream> {
        let timelines = self.inner().streams.timelines();
        let default = timelines.first().filter(|timeline| timeline.is_default())?;
        Some(Stream::new(self.clone(), default.clone()))
    }
}

impl Stream {
    fn new(device: Device, timeline: Arc<Timeline>) -> Self {
        let owner = Arc::downgrade(device.inner());
        timeline.owner.get_or_init(|| owner);
        Self { device, timeline }
    }

    pub(super) fn inner(&self) -> &Arc<DeviceInner> {
        self.device.inner()
    }

    pub(super) fn submitter(&self) -> Submitter<'_> {
        Submitter {
            collector: &self.inner().collector,
            timeline: &self.timeline,
        }
    }

    /// The device that the stream belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its name in errors and reports.
    pub fn name(&self) -> &str {
        &self.timeline.name
    }

    /// The driver's stream, for submitting work outside of [operations](Self::begin). From now on
    /// waits, polls and fini take such work into account.
    pub fn expose(&self) -> RawStream {
        self.timeline.share();
        self.timeline.raw
    }

    /// Whether the stream may carry work that offmap is not told of: it was adopted or exposed, or
    /// is the default stream.
    pub fn is_shared(&self) -> bool {
        self.timeline.is_shared()
    }

    /// Allocates a map for use on this stream, where it may take over a block that earlier work
    /// still uses. Operations on other streams that name the map are ordered after that work.
    pub fn alloc(&self, bytes: u64) -> Result<Map> {
        self.alloc_or_ask_handler(Request::new(bytes))
    }

    /// Like [`alloc`](Self::alloc), but never waits for the device or for other processes, and never
    /// spills. Where that would be needed, it fails with [`Error::OutOfMemory`]. It may still ask
    /// the driver for memory.
    pub fn try_alloc(&self, bytes: u64) -> Result<Map> {
        let request = Request {
            may_wait: false,
            ..Request::new(bytes)
        };
        self.inner().collector.alloc_on(&self.timeline, request)
    }

    fn alloc_or_ask_handler(&self, request: Request) -> Result<Map> {
        let inner = self.inner();
        (inner.out_of_memory).retrying(|| inner.collector.alloc_on(&self.timeline, request))
    }

    /// Like [`alloc`](Self::alloc), for a map that must be in the device's own memory and so never
    /// [spills](crate::Config::spill). `purpose` names it if it does not fit, as in "a kernel's stacks".
    pub fn alloc_resident(&self, bytes: u64, purpose: &'static str) -> Result<Map> {
        let request = Request {
            resident_for: Some(purpose),
            ..Request::new(bytes)
        };
        self.alloc_or_ask_handler(request)
    }

    /// Releases a map without waiting. Its memory is reused after its named uses, and after all
    /// that has been submitted to this stream by any means. After fini has begun, this does nothing.
    pub fn release(&self, map: MapId) -> Result<()> {
        self.inner().collector.release(map, Some(&self.timeline))
    }

    /// Starts an operation. Waits only if the driver's queue is nearly full.
    pub fn begin(&self) -> Result<Operation<'_>> {
        Operation::begin(self.submitter())
    }

    /// A ticket for all work submitted so far. Later operations do not delay it.
    pub fn ticket(&self) -> Ticket {
        self.timeline.want_event();
        self.timeline.ticket(self.timeline.ticket_for_all_work())
    }

    /// Whether all work submitted through offmap is already known to have completed. This asks no
    /// driver.
    pub fn is_known_idle(&self) -> bool {
        self.timeline.is_idle()
    }

    /// Makes later work on this stream wait for all work submitted to `other` so far. The host does
    /// not wait.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        self.inner().streams.check_own(&other.timeline)?;
        match other.ticket() {
            ticket if ticket.is_known_complete() => self.inner().streams.check_open(),
            ticket => self.begin()?.after(&ticket),
        }
    }

    /// [Waits](Device::wait) for all work submitted so far.
    pub fn synchronize(&self) -> Result<()> {
        self.device.wait(&self.ticket())
    }

    /// [Waits](Device::wait_timeout) for all work submitted so far for at most `timeout`, and
    /// returns whether it has completed.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<bool> {
        self.device.wait_timeout(&self.ticket(), timeout)
    }

    /// [Polls](Device::poll) all work submitted so far.
    ///
    /// If the stream [is shared](Self::is_shared) and the back end
    /// [cannot tell](crate::backend::Backend::stream_idle) whether it is idle, this records an event
    /// and waits up to 10 ms for it. Polling one [ticket](Self::ticket) never waits.
    pub fn poll(&self) -> Result<bool> {
        let ticket = self.ticket();
        let mut done = self.device.poll(&ticket)?;
        // The next poll will need a newer event, so a loop of polls would never see one complete.
        if !done
            && self
                .timeline
                .awaits_only_an_event(&self.inner().streams.guarded, ticket.number)?
        {
            let started = Instant::now();
            while !done && started.elapsed() < EVENT_DELAY {
                back_off(started.elapsed());
                done = self.device.poll(&ticket)?;
            }
        }
        Ok(done)
    }

    /// Runs `callback` some time after the work submitted so far has completed.
    ///
    /// This is cheap, and costs the device nothing. The callback runs inside this or a later call to this
    /// method or to one that allocates, waits, polls, collects or finalises. A device's deferred
    /// callbacks run one at a time, under no lock, and may call anything. An allocation that is
    /// short of memory waits for them, in case they release maps. After a fault or abandonment they
    /// are leaked. One that owns a clone of the device keeps it open until it has run.
    pub fn defer(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        let (inner, timeline) = (self.inner(), &self.timeline);
        let waiting = match inner.streams.submissions.enter() {
            Ok(_open) => inner
                .collector
                .callbacks
                .defer(timeline, Box::new(callback)),
            Err(closed) => {
                std::mem::forget(callback);
                return Err(closed);
            }
        };
        let is_due = waiting.is_multiple_of(DEFERRED_PER_POLL);
        if timeline.is_idle()
            || is_due && timeline.refresh_and_record(&inner.streams.guarded).is_ok()
        {
            inner.collector.finish_pending(timeline);
        }
        Ok(())
    }

    /// Runs `callback` on the collector's thread as soon as the work submitted so far has
    /// completed, or with the error as soon as the device has faulted. It should not block. If the
    /// work is abandoned, or this call fails, it is leaked.
    pub fn notify(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let (inner, ticket) = (self.inner(), self.ticket());
        // The event is recorded now, so that later work does not delay the callback. If that fails,
        // the thread meets the same error.
        let _ = self
            .timeline
            .record_event(&inner.streams.guarded, ticket.number);
        if inner.streams.submissions.is_closed() {
            std::mem::forget(callback);
            return Err(Error::Closed);
        }
        inner.collector.worker.notify(ticket, Box::new(callback))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let inner = self.inner();
        if !self.timeline.is_default() && !inner.fini.is_forked() {
            inner.streams.drop_stream(&self.timeline);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.name())
    }
}
