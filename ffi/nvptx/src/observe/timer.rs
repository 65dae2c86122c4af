//! Measures when work ran on the device, without ever waiting for it.
//!
//! On the host device, closures before and after the work read the clock. On a GPU, timing events do
//! that, and are read back once they have completed. One thread at a time reads them, and it holds
//! no lock while it asks the driver.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use offmap::backend::cuda::driver::Handle;
use offmap::{Operation, Stream};
use offmap_protocol::now_ns;

use super::record::{Record, Span};
use crate::engine::Engine;
use crate::engine::cuda::Gpu;
use crate::sys::lock::{Mutex, RECORD};

/// Beyond this many unread spans on a track, work goes untimed. The driver's queues hold fewer.
const MAX_UNREAD: usize = 4096;
/// The driver gives milliseconds as an `f32`, which resolves 0.06 µs up to this far.
const MAX_DISTANCE_NS: i64 = 1_000_000_000;

/// A span whose start has been submitted.
pub enum Running {
    Host(Span, Arc<AtomicU64>),
    Cuda(Span, Stamp),
}

/// A recorded event, and the host's time just before it was recorded.
#[derive(Clone, Copy)]
pub struct Stamp {
    event: Handle,
    ns: u64,
}

#[derive(Clone, Copy)]
enum End {
    Event(Handle),
    /// The work was over by this time.
    Seen(u64),
}

pub struct EventTimer {
    engine: Arc<Engine>,
    record: Arc<Mutex<Record, RECORD>>,
    events: Mutex<Events>,
    /// This is set while a thread reads events, and for good once they have been destroyed.
    reading: AtomicBool,
}

#[derive(Default)]
struct Events {
    /// An event whose time on the host's clock is known. The first is recorded on an idle device,
    /// and so runs at once.
    reference: Option<Stamp>,
    /// Each track's spans, in order of submission.
    unread: HashMap<u32, VecDeque<(Span, Stamp, End)>>,
    spare: Vec<Handle>,
    all: Vec<Handle>,
}

impl Events {
    /// The reference, and the oldest unread span of a track.
    fn oldest(&self, track: u32) -> Option<(Stamp, (Span, Stamp, End))> {
        Some((self.reference?, *self.unread.get(&track)?.front()?))
    }
}

impl EventTimer {
    pub fn new(engine: Arc<Engine>, record: Arc<Mutex<Record, RECORD>>) -> Self {
        Self {
            engine,
            record,
            events: Mutex::default(),
            reading: AtomicBool::new(false),
        }
    }

    /// Marks the start of `span` at this point of `operation`.
    pub fn start(&self, operation: &mut Operation, span: Span) -> Option<Running> {
        let Some(gpu) = self.engine.gpu() else {
            let start = Arc::new(AtomicU64::new(0));
            let cell = start.clone();
            operation.run(move || cell.store(now_ns(), Relaxed)).ok()?;
            return Some(Running::Host(span, start));
        };
        if !self.reading.swap(true, Acquire) {
            if self.read(gpu, span.track) {
                self.read_all(gpu);
            }
            self.reading.store(false, Release);
        }
        let needs_reference = {
            let events = self.events.lock();
            let unread = events.unread.get(&span.track).map_or(0, VecDeque::len);
            (unread < MAX_UNREAD).then_some(events.reference.is_none())?
        };
        if needs_reference {
            let reference = self.stamp(operation)?;
            self.events.lock().reference.get_or_insert(reference);
        }
        Some(Running::Cuda(span, self.stamp(operation)?))
    }

    /// Marks the end at this point of `operation`. With no operation, the work is already over.
    pub fn stop(&self, operation: Option<&mut Operation>, running: Option<Running>) {
        match running {
            Some(Running::Host(span, start)) => {
                let record = self.record.clone();
                // A start that never ran, on a device that has closed, is still 0.
                let end = move || match start.load(Relaxed)..now_ns() {
                    time if time.start == 0 => {}
                    time => record.lock().timed(span, time),
                };
                match operation {
                    Some(operation) => drop(operation.run(end)),
                    None => end(),
                }
            }
            Some(Running::Cuda(span, start)) => {
                let end = match operation {
                    Some(operation) => self.stamp(operation).map(|end| End::Event(end.event)),
                    None => Some(End::Seen(now_ns())),
                };
                let mut events = self.events.lock();
                let track = events.unread.entry(span.track).or_default();
                track.extend(end.map(|end| (span, start, end)));
            }
            None => {}
        }
    }

    /// Times what `submit` gives to `stream`, which may be several operations.
    pub fn around<T>(
        &self,
        stream: &Stream,
        span: Span,
        submit: impl FnOnce() -> offmap::Result<T>,
    ) -> offmap::Result<T> {
        let running = self.start(&mut stream.begin()?, span);
        let submitted = submit();
        // A copy that blocked must leave its stream idle, as it does when nobody is watching.
        let end = (!stream.is_known_idle()).then(|| stream.begin().ok());
        self.stop(end.flatten().as_mut(), running);
        submitted
    }

    fn stamp(&self, operation: &Operation) -> Option<Stamp> {
        let (gpu, spare) = (self.engine.gpu()?, self.events.lock().spare.pop());
        let event = spare.or_else(|| {
            let event = gpu.create_timing_event().ok()?;
            self.events.lock().all.push(event);
            Some(event)
        })?;
        let ns = now_ns();
        // SAFETY: the event lives until `close`, which comes after every operation.
        unsafe { gpu.record_event(event, operation) }.ok()?;
        Some(Stamp { event, ns })
    }

    /// Records the time of all work that has finished, unless another thread is doing that.
    pub fn read_ready(&self) {
        if let Some(gpu) = self
            .engine
            .gpu()
            .filter(|_| !self.reading.swap(true, Acquire))
        {
            self.read_all(gpu);
            self.reading.store(false, Release);
        }
    }

    /// Like [`Self::read_ready`], for fini.
    pub fn read_finished(&self) {
        if let Some(gpu) = self.begin_last_reading() {
            self.read_all(gpu);
            self.reading.store(false, Release);
        }
    }

    /// Reads and destroys the events. No work and no operation may be left.
    pub fn close(&self) {
        if let Some(gpu) = self.begin_last_reading() {
            self.read_all(gpu);
            let all = std::mem::take(&mut self.events.lock().all);
            // SAFETY: the events are ours, and as `reading` stays set nothing reads them again.
            (all.into_iter()).for_each(|event| unsafe { gpu.destroy_event(event) });
        }
    }

    /// Sets `reading` for fini. It gives up after 20 ms, since the thread that is reading may be
    /// stuck in the driver.
    fn begin_last_reading(&self) -> Option<&Gpu> {
        let gpu = self.engine.gpu()?;
        for _ in 0..20 {
            if !self.reading.swap(true, Acquire) {
                return Some(gpu);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        None
    }

    fn read_all(&self, gpu: &Gpu) {
        let events = self.events.lock();
        let unread = events.unread.iter().filter(|(_, spans)| !spans.is_empty());
        let tracks: Vec<_> = unread.map(|(&track, _)| track).collect();
        drop(events);
        for track in tracks {
            self.read(gpu, track);
        }
    }

    /// Reads a track's finished spans. Returns whether the reference moved on, after which the other
    /// tracks should be read before their spans are left too far behind. The caller has set `reading`.
    fn read(&self, gpu: &Gpu, track: u32) -> bool {
        // SAFETY: only `close` destroys events, and it cannot while `reading` is set.
        let elapsed = |from, to| unsafe { gpu.elapsed_ns(from, to) }.transpose();
        let (oldest, mut moved) = (|| self.events.lock().oldest(track), false);
        while let Some((mut reference, (span, start, end))) = oldest() {
            let duration = match end {
                End::Event(end) => elapsed(start.event, end),
                End::Seen(_) => Some(Ok(0)),
            };
            let with_offset = |duration| Some((elapsed(reference.event, start.event)?, duration));
            let Some(times) = duration.and_then(with_offset) else {
                break;
            };
            let mut used = start.event;
            if let (Ok(offset), Ok(duration)) = times {
                // Nothing runs before it is submitted, which corrects the drift of the clocks.
                let began = reference.ns.saturating_add_signed(offset).max(start.ns);
                reference.ns = began.saturating_add_signed(-offset);
                let ended = match end {
                    End::Event(_) => began.saturating_add_signed(duration),
                    End::Seen(ns) => ns,
                };
                self.record.lock().timed(span, began..ended);
                if offset > MAX_DISTANCE_NS {
                    used = std::mem::replace(&mut reference.event, used);
                    (reference.ns, moved) = (began, true);
                }
            }
            let mut events = self.events.lock();
            events.unread.entry(track).or_default().pop_front();
            events.reference = Some(reference);
            events.spare.push(used);
            if let End::Event(end) = end {
                events.spare.push(end);
            }
        }
        moved
    }
}
