//! Watches a device for `--report`, `--trace` and `--check`.
//!
//! The rest of the plugin sees only the methods of [`Observer`]. When nothing is asked for, each
//! costs one branch. Watching never fails the program: work that cannot be timed goes untimed.

mod record;
mod session;
mod timer;

use std::sync::Arc;

use offmap::{Device, FiniReport, Map, Operation, Stream};
use offmap_protocol::Settings;

pub use self::record::Direction;
use self::record::Record;
use self::session::Session;
pub use self::session::start;
use self::timer::EventTimer;
use crate::engine::{Engine, Kernel};
use crate::sys::lock::{Mutex, RECORD};

/// Watches a device from its start to its fini. Its methods name an OpenACC queue by its number,
/// and use 0 for work that is on no such queue.
pub struct Observer(Option<Watch>);

struct Watch {
    index: usize,
    device: Device,
    session: &'static Session,
    record: Arc<Mutex<Record, RECORD>>,
    /// This is `None` when nobody will see the times.
    timer: Option<EventTimer>,
}

impl Observer {
    pub fn new(settings: &Settings, index: usize, device: &Device, engine: &Arc<Engine>) -> Self {
        Self(Session::get(settings).map(|session| {
            let name = engine.name().to_string_lossy();
            session.begin_device(index, device.backend_name(), &name);
            let record = Arc::new(Mutex::new(Record::new(index, session.trace())));
            let is_timed = settings.report.is_some() || settings.trace.is_some();
            Watch {
                index,
                device: device.clone(),
                session,
                timer: is_timed.then(|| EventTimer::new(engine.clone(), record.clone())),
                record,
            }
        }))
    }

    /// Wraps the launch of `kernel` within `operation`.
    #[inline]
    pub fn launch<T>(
        &self,
        (stream, queue): (&Stream, u32),
        operation: &mut Operation,
        kernel: &Kernel,
        launch: impl FnOnce(&mut Operation) -> T,
    ) -> T {
        let Some(watch) = &self.0 else {
            return launch(operation);
        };
        let span = watch.record.lock().launch(stream.name(), queue, kernel);
        let (Some(timer), Some(span)) = (&watch.timer, span) else {
            return launch(operation);
        };
        let running = timer.start(operation, span);
        let launched = launch(operation);
        timer.stop(Some(operation), running);
        launched
    }

    /// Wraps the submission of a copy of `bytes`, which may take several operations.
    #[inline]
    pub fn copy<T>(
        &self,
        (stream, queue): (&Stream, u32),
        direction: Direction,
        bytes: usize,
        submit: impl FnOnce() -> offmap::Result<T>,
    ) -> offmap::Result<T> {
        let Some(watch) = &self.0 else {
            return submit();
        };
        let span = (watch.record.lock()).copy(stream.name(), queue, direction, bytes as u64);
        let (Some(timer), Some(_)) = (&watch.timer, watch.session.trace()) else {
            return submit();
        };
        let running = timer.start(&mut stream.begin()?, span);
        let submitted = submit();
        // A copy that blocked must leave its stream idle, as it does when nobody is watching.
        let end = (!stream.is_known_idle()).then(|| stream.begin().ok());
        timer.stop(end.flatten().as_mut(), running);
        submitted
    }

    /// A `nowait` region has started on OpenMP's stream `number`, with its arguments at `variables`.
    #[inline]
    pub fn nowait(&self, number: u32, kernel: &Kernel, variables: u64) {
        if let Some(watch) = &self.0
            && let Some(block) = watch.device.find_untracked(variables)
        {
            watch.record.lock().nowait(block, number, kernel);
        }
    }

    #[inline]
    pub fn alloc(&self, block: Map) {
        self.update(|record| record.alloc(block));
    }

    #[inline]
    pub fn free(&self, block: Map) {
        self.update(|record| record.free(block));
    }

    /// The program waits for `queue`, or has polled it and found it idle.
    #[inline]
    pub fn wait(&self, queue: u32) {
        self.update(|record| record.waits.wait(queue));
    }

    /// The program makes the queue `follower` wait for the queue `leader`.
    #[inline]
    pub fn join(&self, leader: u32, follower: u32) {
        self.update(|record| record.waits.join(leader, follower));
    }

    /// Changes the record, and samples the memory counters for the trace.
    #[inline]
    fn update(&self, change: impl FnOnce(&mut Record)) {
        if let Some(watch) = &self.0 {
            let stats = watch.session.trace().map(|_| watch.device.peek_stats());
            let mut record = watch.record.lock();
            change(&mut record);
            stats.inspect(|stats| record.sample(stats));
        }
    }

    /// Wraps the device's fini, and adds its record to the report.
    pub fn fini(&self, fini: impl FnOnce() -> FiniReport) -> FiniReport {
        let Some(watch) = &self.0 else {
            return fini();
        };
        // What has finished is timed now, because the driver is left alone after abandonment.
        if let (Some(timer), None) = (&watch.timer, watch.device.fault()) {
            timer.read_finished();
        }
        let report = fini();
        let is_clean = report.abandoned_streams.is_empty() && report.error.is_none();
        if let (Some(timer), true) = (&watch.timer, is_clean) {
            timer.close();
        }
        let stats = watch.device.peek_stats();
        let mut record = watch.record.lock();
        record.sample(&stats);
        watch.session.end_device(watch.index, |device| {
            record.add_to(device, &stats, &report, is_clean);
        });
        report
    }
}
