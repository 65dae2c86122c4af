//! The public face of a stream.

use std::fmt;
use std::time::{Duration, Instant};

use crate::backend::RawStream;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::maps::{Map, MapId};
use crate::operation::Operation;
use crate::patience::back_off;
use crate::state::Core;
use crate::sync::Arc;
use crate::timeline::{Ticket, Timeline};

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
    pub(crate) timeline: Arc<Timeline>,
}

impl Stream {
    pub(crate) fn new(device: Device, timeline: Arc<Timeline>) -> Self {
        Self { device, timeline }
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        self.device.core()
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
        self.core().alloc_on(&self.timeline, bytes)
    }

    /// Releases a map without waiting. Its memory is reused after its named uses, and after all
    /// that has been submitted to this stream by any means. After fini has begun, this does nothing.
    pub fn release(&self, map: MapId) -> Result<()> {
        self.core().release(map, Some(&self.timeline))
    }

    /// Starts an operation. Waits only if the driver's queue is nearly full.
    pub fn begin(&self) -> Result<Operation<'_>> {
        Operation::begin(self.core(), &self.timeline)
    }

    /// A ticket for all work submitted so far.
    pub fn ticket(&self) -> Ticket {
        self.timeline.ticket(self.timeline.horizon())
    }

    /// Whether all work submitted through offmap is already known to have completed. This asks no
    /// driver.
    pub fn is_known_idle(&self) -> bool {
        self.timeline.is_settled()
    }

    /// Makes later work on this stream wait for all work submitted to `other` so far. The host does
    /// not wait.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        self.core().check_own(&other.timeline)?;
        match other.ticket() {
            ticket if ticket.is_known_complete() => self.core().check_open(),
            ticket => self.begin()?.after(&ticket),
        }
    }

    /// [Waits](Device::wait) for all work submitted so far.
    pub fn synchronize(&self) -> Result<()> {
        self.device.wait(&self.ticket())
    }

    /// Waits as a blocking download would: for the work so far, and not for its output.
    #[doc(hidden)]
    pub fn wait_as_for_a_download(&self) -> Result<()> {
        self.core().wait_for(&[self.ticket()])?;
        self.core().drop_kept(&self.timeline);
        Ok(())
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
                .awaits_only_an_event(&self.core().link, ticket.number)?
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
        let (core, timeline) = (self.core(), &self.timeline);
        let waiting = match core.submissions.enter() {
            Ok(_open) => core.callbacks.defer(timeline, Box::new(callback)),
            Err(closed) => {
                std::mem::forget(callback);
                return Err(closed);
            }
        };
        let is_due = waiting.is_multiple_of(DEFERRED_PER_POLL);
        if timeline.is_settled() || is_due && core.advance(timeline).is_ok() {
            core.finish_backlog(timeline);
        }
        Ok(())
    }

    /// Runs `callback` on the collector's thread as soon as the work submitted so far has
    /// completed, or with the error as soon as the device has faulted. It should not block. If the
    /// work is abandoned, or this call fails, it is leaked.
    pub fn notify(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let (core, ticket) = (self.core(), self.ticket());
        // Marked now, so that later work does not delay it. The thread meets any error again.
        let _ = self.timeline.mark(&core.link, ticket.number);
        if core.submissions.is_closed() {
            std::mem::forget(callback);
            return Err(Error::Closed);
        }
        core.worker.notify(core, ticket, Box::new(callback))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let core = self.core();
        if !self.timeline.is_default() && !core.ending.is_forked() {
            core.drop_stream(&self.timeline);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.name())
    }
}
