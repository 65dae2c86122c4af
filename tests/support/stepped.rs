//! A back end whose streams move only when a test steps them or something waits for them. It has
//! addresses but no memory, and notes every misuse.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use offmap::backend::{ALIGNMENT, Backend, DevicePtr, RawEvent, RawStream};
use offmap::{Config, Device, Map, Result, Stream};

use super::pages::{PAGE, Pages, Slot};

/// A stream, and a count of its operations.
type Point = (usize, u64);

struct Access {
    /// Its place among all submissions.
    order: u64,
    range: Range<u64>,
    writes: bool,
}

enum Work {
    Access(Access),
    Wait(Point),
}

#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    done: u64,
    held: bool,
    destroyed: bool,
}

impl Queue {
    fn accesses<'a>(&'a self, range: &'a Range<u64>) -> impl Iterator<Item = &'a Access> {
        self.work.iter().filter_map(move |work| match work {
            Work::Access(a) if a.range.start < range.end && range.start < a.range.end => Some(a),
            _ => None,
        })
    }
}

/// What the driver has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub frees: u64,
    pub bytes: u64,
    pub streams: usize,
    pub events: usize,
    pub closed: bool,
    pub abandoned: bool,
}

#[derive(Default)]
struct State {
    capacity: u64,
    eager: bool,
    slow: bool,
    /// With `Some`, only events tell of progress. The number is how often the latest will say no.
    denials: Option<u32>,
    next_address: u64,
    allocations: BTreeMap<u64, u64>,
    /// With `Some`, memory is used as CUDA's driver uses it. Each allocation's slot is kept by address.
    pages: Option<(Pages, BTreeMap<u64, Slot>)>,
    queues: Vec<Queue>,
    /// `None` once destroyed.
    events: Vec<Option<Point>>,
    counts: Counts,
    misuses: Vec<String>,
}

impl State {
    fn require(&mut self, condition: bool, misuse: &str) {
        if !condition {
            self.misuses.push(misuse.into());
        }
    }

    fn queue(&mut self, stream: RawStream) -> &mut Queue {
        self.require(!self.queues[stream.0].destroyed, "a destroyed stream");
        &mut self.queues[stream.0]
    }

    fn event(&mut self, event: RawEvent) -> Point {
        self.require(self.events[event.0].is_some(), "a destroyed event");
        self.events[event.0].unwrap_or_default()
    }

    fn is_reached(&self, (stream, count): Point) -> bool {
        self.queues[stream].done >= count
    }

    fn end(&self, stream: usize) -> Point {
        let queue = &self.queues[stream];
        (stream, queue.done + queue.work.len() as u64)
    }

    fn access(&mut self, on: RawStream, start: u64, len: usize, writes: bool) -> Result<()> {
        let range = start..start + len as u64;
        let home = self.allocations.range(..=start).next_back();
        let inside = home.is_some_and(|(at, size)| range.end <= at + size);
        self.require(inside, "an access outside every allocation");
        let (order, eager) = (self.counts.calls, self.eager);
        let queue = self.queue(on);
        if eager && !queue.held && queue.work.is_empty() {
            queue.done += 1;
        } else {
            queue.work.push_back(Work::Access(Access {
                order,
                range,
                writes,
            }));
        }
        Ok(())
    }

    /// Runs a stream's next operation, unless that waits for another stream.
    fn step(&mut self, stream: usize) -> bool {
        match self.queues[stream].work.front() {
            None => return false,
            Some(Work::Wait(point)) if !self.is_reached(*point) => return false,
            Some(Work::Wait(_)) => {}
            Some(Work::Access(this)) => {
                let mut others = self.queues.iter().flat_map(|q| q.accesses(&this.range));
                let overtakes = others.any(|a| a.order < this.order && (a.writes || this.writes));
                drop(others);
                self.require(!overtakes, "an access overtook an earlier one");
            }
        }
        self.queues[stream].work.pop_front();
        self.queues[stream].done += 1;
        true
    }

    /// Runs what it takes to reach the point, short of moving a stream that is held.
    fn reach(&mut self, point: Point) -> bool {
        while !self.is_reached(point) {
            let queue = &self.queues[point.0];
            let blocked = match queue.work.front() {
                _ if queue.held => true,
                Some(&Work::Wait(other)) => !self.reach(other),
                _ => false,
            };
            if blocked || !self.step(point.0) {
                return false;
            }
        }
        true
    }
}

/// Clones share one device.
#[derive(Clone)]
pub struct Stepped(Arc<Mutex<State>>);

impl Stepped {
    pub fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            capacity,
            next_address: 1 << 32,
            ..State::default()
        })))
    }

    /// Work completes as it is submitted, except on streams that are held.
    pub fn eager(self) -> Self {
        self.state().eager = true;
        self
    }

    /// Every call takes a moment, so that the calls of two threads overlap.
    pub fn slow(self) -> Self {
        self.state().slow = true;
        self
    }

    /// It cannot tell whether a stream is idle, and a new event completes only at its third poll.
    pub fn with_slow_events_only(self) -> Self {
        self.state().denials = Some(0);
        self
    }

    /// It rounds and packs allocations as CUDA's driver does.
    pub fn paged(self) -> Self {
        self.state().pages = Some(Default::default());
        self
    }

    /// The cache does not decay, so that the calls that a test counts do not depend on the time.
    pub fn open(&self, mut config: Config) -> Device {
        config.cache_timeout = None;
        Device::new(self.clone(), config).unwrap()
    }

    /// A new stream of `device`, and the handle that steps it.
    pub fn stream(&self, device: &Device) -> (Stream, RawStream) {
        let stream = device.create_stream().unwrap();
        (stream, RawStream(self.state().queues.len() - 1))
    }

    /// Submits an operation that names the map as read.
    pub fn read(&self, stream: &Stream, map: Map) -> Result<()> {
        let mut operation = stream.begin()?;
        let address = operation.read(map.id)?;
        (self.call()).access(operation.raw(), address, map.size as usize, false)
    }

    /// Submits an operation that reads the map without naming it.
    pub fn read_unnamed(&self, stream: &Stream, map: Map) -> Result<()> {
        let operation = stream.begin()?;
        (self.call()).access(operation.raw(), map.address, map.size as usize, false)
    }

    pub fn step(&self, stream: RawStream) {
        self.state().step(stream.0);
    }

    /// Runs all the stream's work.
    pub fn finish(&self, stream: RawStream) {
        let mut state = self.state();
        state.queues[stream.0].held = false;
        let end = state.end(stream.0);
        assert!(state.reach(end));
    }

    /// Keeps waits from moving the stream, until it is [finished](Self::finish).
    pub fn hold(&self, stream: RawStream) {
        self.state().queues[stream.0].held = true;
    }

    /// The streams with unfinished work on the map's memory.
    pub fn users(&self, map: Map) -> BTreeSet<usize> {
        let range = map.address..map.address + map.size.max(1);
        let state = self.state();
        let uses = |stream: &usize| state.queues[*stream].accesses(&range).next().is_some();
        (0..state.queues.len()).filter(uses).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.state().queues.iter().all(|q| q.work.is_empty())
    }

    pub fn counts(&self) -> Counts {
        self.state().counts
    }

    #[track_caller]
    pub fn assert_no_misuse(&self) {
        assert_eq!(self.state().misuses.clone(), [""; 0]);
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        self.assert_no_misuse();
        let c = self.counts();
        assert_eq!((c.bytes, c.streams, c.events, c.closed), (0, 0, 0, true));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn call(&self) -> MutexGuard<'_, State> {
        // Under the model checker, other threads get to run as a driver call begins.
        #[cfg(shuttle)]
        shuttle::thread::sleep(Duration::ZERO);
        if self.state().slow {
            std::thread::sleep(Duration::from_micros(200));
        }
        let mut state = self.state();
        state.counts.calls += 1;
        let is_open = !state.counts.closed;
        state.require(is_open, "a call after the last");
        state
    }
}

// SAFETY: each queue runs in order, events hold counts of a queue's operations, and addresses are
// handed out once. No memory is touched.
unsafe impl Backend for Stepped {
    fn name(&self) -> &str {
        "stepped"
    }

    fn total_memory(&self) -> Result<u64> {
        Ok(self.call().capacity)
    }

    fn free_memory(&self) -> Result<u64> {
        let state = self.call();
        Ok(state.capacity - state.counts.bytes)
    }

    fn page_size(&self) -> u64 {
        self.state().pages.as_ref().map_or(ALIGNMENT, |_| PAGE)
    }

    fn alloc(&self, bytes: u64) -> Result<Option<DevicePtr>> {
        let mut state = self.call();
        let (address, capacity, held) = (state.next_address, state.capacity, state.counts.bytes);
        let used = match &mut state.pages {
            Some((pages, slots)) => pages.allocate(bytes, capacity).map(|slot| {
                slots.insert(address, slot);
                pages.used
            }),
            None => held.checked_add(bytes).filter(|sum| *sum <= capacity),
        };
        let Some(used) = used else {
            return Ok(None);
        };
        state.next_address += bytes;
        state.counts.bytes = used;
        state.allocations.insert(address, bytes);
        Ok(Some(address))
    }

    unsafe fn free(&self, address: DevicePtr, bytes: u64) -> Result<()> {
        let mut state = self.call();
        let range = address..address + bytes;
        let unused = state.queues.iter().all(|q| q.accesses(&range).count() == 0);
        state.require(unused, "a free of memory in use");
        let known = state.allocations.remove(&address) == Some(bytes);
        state.require(known, "a free of no allocation");
        state.counts.bytes = match &mut state.pages {
            Some((pages, slots)) => {
                pages.free(slots.remove(&address).unwrap());
                pages.used
            }
            None => state.counts.bytes - bytes,
        };
        state.counts.frees += 1;
        Ok(())
    }

    fn create_stream(&self, _blocking: bool) -> Result<RawStream> {
        let mut state = self.call();
        state.counts.streams += 1;
        state.queues.push(Queue::default());
        Ok(RawStream(state.queues.len() - 1))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        let mut state = self.call();
        let queue = state.queue(stream);
        queue.destroyed = true;
        let is_idle = queue.work.is_empty();
        state.require(is_idle, "a busy stream destroyed");
        state.counts.streams -= 1;
        Ok(())
    }

    unsafe fn stream_idle(&self, stream: RawStream) -> Result<Option<bool>> {
        let mut state = self.call();
        let is_idle = state.queue(stream).work.is_empty();
        Ok(state.denials.is_none().then_some(is_idle))
    }

    unsafe fn stream_wait(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        let mut state = self.call();
        let point = state.event(event);
        if !state.is_reached(point) {
            state.queue(stream).work.push_back(Work::Wait(point));
        }
        Ok(())
    }

    fn create_event(&self) -> Result<RawEvent> {
        let mut state = self.call();
        state.counts.events += 1;
        state.events.push(Some((0, 0)));
        Ok(RawEvent(state.events.len() - 1))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        let mut state = self.call();
        state.event(event);
        state.events[event.0] = None;
        state.counts.events -= 1;
        Ok(())
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        let mut state = self.call();
        state.event(event);
        state.queue(stream);
        state.events[event.0] = Some(state.end(stream.0));
        state.denials = state.denials.map(|_| 2);
        Ok(())
    }

    unsafe fn event_done(&self, event: RawEvent) -> Result<bool> {
        let mut state = self.call();
        let point = state.event(event);
        Ok(state.is_reached(point))
    }

    unsafe fn wait_event(&self, event: RawEvent, _timeout: Duration) -> Result<bool> {
        let mut state = self.call();
        let point = state.event(event);
        if let Some(denials @ 1..) = &mut state.denials {
            *denials -= 1;
            return Ok(false);
        }
        Ok(state.reach(point))
    }

    unsafe fn upload(&self, on: RawStream, to: u64, _: *const u8, len: usize) -> Result<()> {
        self.call().access(on, to, len, true)
    }

    unsafe fn download(&self, on: RawStream, _: *mut u8, from: u64, len: usize) -> Result<()> {
        self.call().access(on, from, len, false)
    }

    unsafe fn copy(&self, on: RawStream, to: u64, from: u64, len: usize) -> Result<()> {
        let mut state = self.call();
        state.access(on, from, len, false)?;
        state.access(on, to, len, true)
    }

    unsafe fn fill(&self, on: RawStream, to: u64, _: u8, len: usize) -> Result<()> {
        self.call().access(on, to, len, true)
    }

    unsafe fn close(&self) {
        self.call().counts.closed = true;
    }

    fn abandon(&self) {
        self.call().counts.abandoned = true;
    }
}
