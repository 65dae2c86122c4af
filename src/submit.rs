//! Submitting one operation to a stream, with the maps that it uses.

use smallvec::SmallVec;

use crate::collect::Collector;
use crate::error::{Error, Result};
use crate::hal::{Backend, DevicePtr, RawStream};
use crate::memory::{Allocator, Map, MapId, Uses};
use crate::sys::gate::GateGuard;
use crate::sys::sync::Arc;
use crate::track::{Kept, Streams, Ticket, Timeline};

/// After this many operations a stream's progress is looked at.
const THROTTLE_PERIOD: usize = 128;

/// Where on the device a copy starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    map: Option<MapId>,
    /// The offset from the start of the map, or the address if there is no map.
    offset: u64,
}

impl Place {
    /// `offset` bytes into a map. Accesses are checked against its size and recorded as its uses.
    pub fn at(map: MapId, offset: u64) -> Self {
        Self {
            map: Some(map),
            offset,
        }
    }

    /// A bare address. Accesses are neither checked nor recorded.
    ///
    /// # Safety
    ///
    /// Every range accessed through this place is device memory that stays valid until the access
    /// has completed. An untracked map that is live when the access is submitted does.
    pub unsafe fn address(address: DevicePtr) -> Self {
        Self {
            map: None,
            offset: address,
        }
    }

    pub(crate) fn add(self, bytes: usize) -> Self {
        Self {
            offset: self.offset.saturating_add(bytes as u64),
            ..self
        }
    }

    /// Fails unless `len` bytes fit here.
    pub(crate) fn check(self, allocator: &Allocator, len: usize) -> Result<()> {
        let Some(id) = self.map else {
            return Ok(());
        };
        let size = allocator.shard_of_map(id).live(id)?.size;
        self.check_within(size, len)
    }

    fn check_within(self, size: u64, len: usize) -> Result<()> {
        let (offset, len) = (self.offset, len as u64);
        match offset.checked_add(len) {
            Some(end) if end <= size => Ok(()),
            _ => Err(Error::OutOfBounds { offset, len, size }),
        }
    }
}

impl From<MapId> for Place {
    fn from(map: MapId) -> Self {
        Self::at(map, 0)
    }
}

impl From<Map> for Place {
    fn from(map: Map) -> Self {
        Self::at(map.id, 0)
    }
}

/// A stream, with the parts of its device that an operation needs.
#[derive(Clone, Copy)]
pub(crate) struct Submitter<'a> {
    pub collector: &'a Collector,
    pub timeline: &'a Arc<Timeline>,
}

/// A map that an open operation has named.
struct NamedMap {
    id: MapId,
    writes: bool,
    /// The operation is one of offmap's own copies, and has set the record's `copying`.
    is_claimed: bool,
}

/// One operation on its way into a stream, from [`Stream::begin`](crate::Stream::begin).
///
/// Name the maps that it uses, give the work to the driver on [`raw`](Self::raw), and then call
/// [`finish`](Self::finish) or drop it. The maps are not reused before that work has completed.
///
/// The use of a map is on record only once the operation has ended. Work that is submitted to another
/// stream before then is not ordered against this operation's, and the caller must keep the two from
/// touching the same bytes.
///
/// No lock is held meanwhile, but fini waits for the operation, so keep it short. If it is
/// forgotten, its maps are never reused and fini abandons the device at its deadline.
#[must_use]
pub struct Operation<'a> {
    collector: &'a Collector,
    timeline: &'a Arc<Timeline>,
    maps: SmallVec<[NamedMap; 4]>,
    label: Option<&'a Arc<str>>,
    kept: SmallVec<[Kept; 1]>,
    /// `None` once the ticket has been taken.
    open: Option<GateGuard<'a>>,
}

impl<'a> Operation<'a> {
    pub(crate) fn begin(
        Submitter {
            collector,
            timeline,
        }: Submitter<'a>,
    ) -> Result<Self> {
        let streams = &*collector.streams;
        streams.check_open()?;
        if timeline
            .pending
            .count_operation()
            .is_multiple_of(THROTTLE_PERIOD)
        {
            throttle(streams, timeline)?;
        }
        let open = streams.submissions.enter()?;
        timeline.record_event_if_wanted(&streams.guarded)?;
        collector.allocator.batches.note_if_idle(timeline, streams);
        Ok(Self {
            collector,
            timeline,
            maps: SmallVec::new(),
            label: None,
            kept: SmallVec::new(),
            open: Some(open),
        })
    }

    /// The driver's stream, on which to submit the work.
    pub fn raw(&self) -> RawStream {
        self.timeline.raw
    }

    /// Names a map that the work reads, and returns its address. The work is ordered after the
    /// map's last write on any stream.
    pub fn read(&mut self, map: MapId) -> Result<DevicePtr> {
        self.name(map.into(), 0, false)
    }

    /// Names a map that the work may write, and returns its address. The work is ordered after all
    /// the map's uses on any stream.
    pub fn write(&mut self, map: MapId) -> Result<DevicePtr> {
        self.name(map.into(), 0, true)
    }

    /// Orders the work after a ticket of any stream of this device. The host does not wait.
    pub fn after(&mut self, ticket: &Ticket) -> Result<()> {
        self.collector.streams.check_own(&ticket.timeline)?;
        if ticket.is_on(self.timeline) {
            return Ok(());
        }
        match ticket
            .timeline
            .event_for(&self.collector.streams.guarded, ticket.number)?
        {
            // SAFETY: the stream lives while the operation is open, and the event while it is held.
            Some(event) => self.call(|backend, on| unsafe { backend.stream_wait(on, *event) }),
            None => Ok(()),
        }
    }

    /// Names the work, usually for its kernel, in faults and in the report of fini.
    pub fn label(&mut self, label: &'a std::sync::Arc<str>) {
        self.label = Some(label);
    }

    /// Keeps a value until the work has completed, and then drops it on any thread. If the work is
    /// abandoned, the value is leaked.
    pub fn keep(&mut self, value: impl Send + 'static) {
        self.keep_staging(value, 0);
    }

    /// Submits a closure as the work. Only the [host back end](crate::backend::host) runs these.
    pub fn run(&mut self, kernel: impl FnOnce() + Send + 'static) -> Result<()> {
        // SAFETY: the stream lives while the operation is open.
        self.call(|backend, on| unsafe { backend.run(on, Box::new(kernel)) })
    }

    /// Ends the operation, once the driver has its work.
    ///
    /// This costs the device no event. So a wait for the ticket may also wait for the operations that
    /// were submitted before it was first polled, waited for or made into a future.
    pub fn finish(mut self) -> Ticket {
        let number = self.close();
        self.timeline.ticket(number)
    }

    pub(crate) fn keep_staging(&mut self, value: impl Send + 'static, bytes: usize) {
        let _value = Box::new(value);
        self.kept.push(Kept { _value, bytes });
    }

    pub(crate) fn call<T>(
        &self,
        call: impl FnOnce(&dyn Backend, RawStream) -> Result<T>,
    ) -> Result<T> {
        self.collector
            .streams
            .guarded
            .call(|backend| call(backend, self.timeline.raw))
    }

    /// Names `len` bytes that the caller's own work uses, and returns their address.
    pub(crate) fn name(&mut self, place: Place, len: usize, writes: bool) -> Result<DevicePtr> {
        self.pin(place, len, writes, false)
    }

    /// The address of `len` bytes at a place, for one of offmap's own copies.
    ///
    /// Safe code can start copies of one map from several threads. So each claims the map until its
    /// operation ends, and the next is ordered after it. Other threads wait for the claim, so the
    /// operation must do no more than submit the copy.
    pub(crate) fn resolve(&mut self, place: Place, len: usize, writes: bool) -> Result<DevicePtr> {
        self.pin(place, len, writes, true)
    }

    /// [Resolves](Self::resolve) a copy's destination and source. All threads claim two maps in the
    /// same order, so none can wait for another in a circle.
    pub(crate) fn resolve_both(
        &mut self,
        to: Place,
        from: Place,
        len: usize,
    ) -> Result<[DevicePtr; 2]> {
        if to.map.map(MapId::to_bits) <= from.map.map(MapId::to_bits) {
            return Ok([
                self.resolve(to, len, true)?,
                self.resolve(from, len, false)?,
            ]);
        }
        let from = self.resolve(from, len, false)?;
        Ok([self.resolve(to, len, true)?, from])
    }

    /// The bounds are checked against the very record that is held, because an id may also be that of
    /// another device's map.
    fn pin(&mut self, place: Place, len: usize, writes: bool, claims: bool) -> Result<DevicePtr> {
        let Some(id) = place.map else {
            return Ok(place.offset);
        };
        let is_claimed = claims && !self.maps.iter().any(|named| named.id == id);
        let mut waiter = self.collector.streams.deadline.waiter();
        let mut shard = self.collector.allocator.shard_of_map(id);
        while is_claimed && shard.live(id)?.copying {
            drop(shard);
            waiter.pause()?;
            shard = self.collector.allocator.shard_of_map(id);
        }
        let record = shard.live(id)?;
        place.check_within(record.size, len)?;
        record.pins += 1;
        record.copying |= is_claimed;
        self.maps.push(NamedMap {
            id,
            writes,
            is_claimed,
        });
        let address = record.block.address + place.offset;
        let uses = if writes { &record.uses[..] } else { &[] };
        // A stream's last use comes no earlier than its last write, so one wait covers both.
        let is_uncovered = |write: &&Ticket| !uses.iter().any(|last| last.is_on(&write.timeline));
        let elsewhere =
            |ticket: &&Ticket| !ticket.is_on(self.timeline) && !ticket.is_known_complete();
        let earlier: Uses = (uses.iter())
            .chain(record.writes.iter().filter(is_uncovered))
            .filter(elsewhere)
            .cloned()
            .collect();
        drop(shard);
        earlier.iter().try_for_each(|ticket| self.after(ticket))?;
        Ok(address)
    }

    fn close(&mut self) -> u64 {
        let number = self.timeline.issue();
        if let Some(label) = self.label {
            self.timeline.label(label, number);
        }
        for kept in self.kept.drain(..) {
            self.timeline.keep(number, kept);
            self.collector.worker.start_decay();
        }
        for named in self.maps.drain(..) {
            let id = named.id;
            let mut shard = self.collector.allocator.shard_of_map(id);
            let Some(record) = shard.pinned(id) else {
                continue;
            };
            record.add_use(self.timeline.ticket(number));
            if named.writes {
                record.add_write(self.timeline.ticket(number));
            }
            record.copying &= !named.is_claimed;
            record.pins -= 1;
            if record.released && record.pins == 0 {
                let record = shard.remove(id);
                let over_limit = self
                    .collector
                    .allocator
                    .retire(shard, id.shard(), record, None);
                self.collector.trim_if(over_limit);
            }
        }
        self.open = None;
        number
    }
}

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        if self.open.is_some() {
            self.close();
        }
    }
}

impl std::fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Operation({})", self.timeline.name)
    }
}

/// Drops what finished operations kept, and waits rather than fill the driver's queue.
#[cold]
fn throttle(streams: &Streams, timeline: &Timeline) -> Result<()> {
    let (guarded, latest) = (&streams.guarded, timeline.latest());
    if let Some(depth) = guarded.backend.queue_depth() {
        timeline.record_event(guarded, latest)?;
        let lag = (depth / THROTTLE_PERIOD).saturating_sub(1);
        if let Some(old) = timeline.pending.throttle(latest, lag) {
            timeline.wait(guarded, old, &mut streams.deadline.waiter())?;
        }
    }
    if !timeline.pending.is_empty() {
        timeline.record_event(guarded, latest)?;
        timeline.refresh(guarded)?;
        timeline.drop_kept();
    }
    Ok(())
}
