//! Watches a device for `--report`, `--trace`, `--check` and an attached NVTX tool.
//!
//! The rest of the plugin sees only the methods of [`Observer`]. When nothing is asked for, each
//! costs a branch or two. Watching never steers the runtime or fails the program: work that cannot
//! be timed goes untimed.

mod blocks;
mod failure;
mod nvtx;
mod patterns;
mod profile;
mod record;
mod session;
mod timeline;
mod timer;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use offmap::{Device, FiniReport, Map, Stream};
use offmap_places::Site;
use offmap_protocol::{Bytes, Finding, Operation, Printable, Settings, debug_hint};

use self::blocks::Nowait;
use self::nvtx::Nvtx;
use self::record::Record;
use self::session::Session;
pub use self::session::start;
use self::timer::EventTimer;
pub use self::watch::Copy;
use self::watch::{Subject, Timed, Watch};
use crate::engine::{Engine, Kernel};
use crate::error::warn;

/// Watches a device from its start to its fini. Its methods name an OpenACC queue by its number,
/// and use 0 for work that is on no such queue.
pub struct Observer {
    watch: Option<Watch>,
    nvtx: Option<Nvtx>,
}

/// A call of the program's, which ends when this is dropped.
#[must_use]
#[derive(Default)]
pub struct Call<'a> {
    /// It is boxed so that a call which nothing watches costs next to nothing.
    _watched: Option<Box<(Option<nvtx::Range>, Option<Timed<'a>>)>>,
}

impl Observer {
    /// The device began to start at `started_ns`.
    pub fn new(
        settings: &Settings,
        index: usize,
        device: &Device,
        engine: &Arc<Engine>,
        started_ns: u64,
    ) -> Self {
        let watch = Session::get(settings).map(|session| {
            let name = engine.name().to_string_lossy();
            let record = session.begin_device(index, device.backend_name(), &name, started_ns);
            let is_timed = settings.report.is_some() || settings.trace.is_some();
            Watch {
                index,
                device: device.clone(),
                session,
                timer: is_timed.then(|| EventTimer::new(engine.clone(), record.clone())),
                record,
                keeps_host_ranges: settings.check,
            }
        });
        Self {
            watch,
            nvtx: Nvtx::get(),
        }
    }

    /// Begins a call that is neither a launch nor a copy.
    #[inline]
    pub fn call(&self, operation: Operation) -> Call<'_> {
        // SAFETY: this is no upload.
        unsafe { self.begin(Subject::Other(operation)) }
    }

    /// Begins a call that launches `kernel`, and that may wait for it.
    #[inline]
    pub fn kernel_call(&self, kernel: &Kernel, waits: bool) -> Call<'_> {
        // SAFETY: this is no upload.
        unsafe { self.begin(Subject::Kernel(kernel, waits)) }
    }

    /// Begins a call that starts a `target nowait` region.
    #[inline]
    pub fn nowait_call(&self, kernel: &Kernel) -> Call<'_> {
        // SAFETY: this is no upload.
        unsafe { self.begin(Subject::Nowait(kernel)) }
    }

    /// Begins a call that copies.
    ///
    /// # Safety
    ///
    /// The host range of an upload is null or readable.
    #[inline]
    pub unsafe fn copy_call(&self, copy: Copy) -> Call<'_> {
        match copy.len {
            0 => Call::default(),
            // SAFETY: by this function's contract.
            _ => unsafe { self.begin(Subject::Copy(copy)) },
        }
    }

    /// # Safety
    ///
    /// As for [`Observer::copy_call`].
    #[inline]
    unsafe fn begin(&self, subject: Subject) -> Call<'_> {
        if self.watch.is_none() && self.nvtx.is_none() {
            return Call::default();
        }
        // SAFETY: by this function's contract.
        unsafe { self.begin_watched(subject) }
    }

    /// # Safety
    ///
    /// As for [`Observer::copy_call`].
    #[cold]
    unsafe fn begin_watched(&self, subject: Subject) -> Call<'_> {
        // SAFETY: by this function's contract.
        let timed = self
            .watch
            .as_ref()
            .map(|watch| unsafe { watch.begin(subject) });
        let name = |nvtx| Some((nvtx, range_name(subject, timed.as_ref())?));
        let range = (self.nvtx.and_then(name)).map(|(nvtx, name)| nvtx.range(name));
        Call {
            _watched: Some(Box::new((range, timed))),
        }
    }

    /// Wraps the launch of `kernel` within `operation`, in a call that has begun.
    #[inline]
    pub fn launch<T>(
        &self,
        (stream, queue): (&Stream, u32),
        operation: &mut offmap::Operation,
        kernel: &Kernel,
        launch: impl FnOnce(&mut offmap::Operation) -> T,
    ) -> T {
        let Some(watch) = &self.watch else {
            return launch(operation);
        };
        let site = watch.current().map_or(Site::UNKNOWN, |call| call.site);
        let span = {
            let mut record = watch.record.lock();
            let row = record.profile.kernel_row(site, kernel);
            record.profile.counts(row).tally.count += 1;
            record.submit(row, (stream.name(), queue), Some(kernel), 0)
        };
        let (Some(timer), Some(span)) = (&watch.timer, span) else {
            return launch(operation);
        };
        let running = timer.start(operation, span);
        let launched = launch(operation);
        timer.stop(Some(operation), running);
        launched
    }

    /// Wraps the submission of a copy of `bytes`, in a call that has begun. It may take several
    /// operations. `submit` returns whether the device has yet to use the host's memory.
    #[inline]
    pub fn copy(
        &self,
        (stream, queue): (&Stream, u32),
        bytes: usize,
        submit: impl FnOnce() -> offmap::Result<bool>,
    ) -> offmap::Result<bool> {
        let Some((watch, call)) = self.watch.as_ref().and_then(|w| Some((w, w.current()?))) else {
            return submit();
        };
        let span =
            (watch.record.lock()).submit(call.row, (stream.name(), queue), None, bytes as u64);
        let submitted = match (&watch.timer, span) {
            (Some(timer), Some(span)) => timer.around(stream, span, submit),
            _ => submit(),
        };
        if queue != 0 && submitted == Ok(false) {
            let mut record = watch.record.lock();
            if record.profile.operation(call.row) == Operation::Download {
                record.serialising.blocked(call.row, queue);
            }
        }
        submitted
    }

    /// A `nowait` region has started on OpenMP's stream `queue`, with its arguments at `variables`.
    #[inline]
    pub fn nowait(&self, queue: u32, kernel: &Kernel, variables: u64) {
        if let Some(watch) = &self.watch {
            let (site, kernel) = (kernel.site(), kernel.label.clone());
            (watch.record.lock()).nowait(
                variables,
                Nowait {
                    queue,
                    kernel,
                    site,
                },
            );
        }
    }

    /// A call that has begun has allocated `block`. One that `is_libgomps` never counts as a leak.
    #[inline]
    pub fn alloc(&self, block: Map, is_libgomps: bool) {
        if let Some(watch) = &self.watch {
            let site = watch.current().map_or(Site::UNKNOWN, |call| call.site);
            let stats = watch.device.peek_stats();
            let mut record = watch.record.lock();
            record.alloc(block, site, is_libgomps);
            record.sample(&stats);
        }
    }

    /// Wraps the release of `block`, after which another thread may be given its address.
    #[inline]
    pub fn free<T>(&self, block: Map, release: impl FnOnce() -> T) -> T {
        self.watch
            .as_ref()
            .inspect(|watch| watch.record.lock().free(block.address));
        let released = release();
        if self.is_tracing() {
            self.update(|_| {});
        }
        released
    }

    /// The program waits for `queue`, or has polled it and found it idle.
    #[inline]
    pub fn wait(&self, queue: u32) {
        self.update(|record| record.wait(queue));
    }

    /// The program makes the queue `follower` wait for the queue `leader`.
    #[inline]
    pub fn join(&self, leader: u32, follower: u32) {
        self.update(|record| record.waits.join(leader, follower));
    }

    fn is_tracing(&self) -> bool {
        (self.watch.as_ref()).is_some_and(|watch| watch.session.is_tracing())
    }

    /// Changes the record, and samples the memory counters for the trace.
    #[inline]
    fn update(&self, change: impl FnOnce(&mut Record)) {
        if let Some(watch) = &self.watch {
            let stats = self.is_tracing().then(|| watch.device.peek_stats());
            let mut record = watch.record.lock();
            change(&mut record);
            stats.inspect(|stats| record.sample(stats));
        }
    }

    /// A call that has begun could not have a block of `bytes`.
    pub fn out_of_memory(&self, bytes: u64) {
        match self
            .watch
            .as_ref()
            .and_then(|watch| Some((watch, watch.current()?)))
        {
            Some((watch, call)) => failure::out_of_memory(watch, call.site, bytes),
            None => failure::suggest_check(),
        }
    }

    /// libgomp is ending the program for the directive at `site`, and holds none of its locks. Of
    /// the devices that have nothing mapped, only the first says so. A fault has been explained.
    pub fn fatal(&self, site: Site, is_first: bool, has_faulted: bool) {
        match &self.watch {
            Some(watch) => {
                let has_blocks = !watch.record.lock().blocks.0.is_empty();
                failure::fatal(watch, site, !has_faulted && (is_first || has_blocks));
            }
            None if has_faulted => {}
            None => failure::suggest_check(),
        }
    }

    /// A function that adds a finding to the report, and delivers that in case the program crashes.
    pub fn finding_sink(&self) -> impl Fn(Finding) + Send + Sync + use<> {
        let target = (self.watch.as_ref()).map(|watch| (watch.session, watch.index));
        move |finding| {
            if let Some((session, index)) = target {
                session.update(index, |device| device.findings.push(finding));
            }
        }
    }

    /// Prints the directive of each kernel that `message` names.
    pub fn locate_kernels(&self, message: &str) {
        let Some(watch) = &self.watch else { return };
        let kernels: Vec<_> = watch.record.lock().profile.kernels().collect();
        let is_named = |name: &str| message.contains(&format!(" {name}"));
        let named = kernels.into_iter().filter(|(name, _)| is_named(name));
        let named: BTreeSet<_> = named.map(|(name, site)| (name, site.place())).collect();
        for (name, place) in &named {
            warn(format_args!("{} is at {place:#}", Printable(name)));
        }
        if let Some(hint) = debug_hint(named.iter().map(|(_, place)| place)) {
            warn(hint);
        }
    }

    /// Wraps the device's fini, and adds its record to the report.
    pub fn fini(&self, fini: impl FnOnce() -> FiniReport) -> FiniReport {
        let Some(watch) = &self.watch else {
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

/// The name of a call's NVTX range. Allocations and frees get none.
#[cold]
fn range_name(subject: Subject, timed: Option<&Timed>) -> Option<String> {
    let name = match subject {
        Subject::Kernel(kernel, _) | Subject::Nowait(kernel) => {
            Printable(&kernel.label).to_string()
        }
        Subject::Copy(copy) => format!("{} {}", copy.operation.name(), Bytes(copy.len as u64)),
        Subject::Other(Operation::Map | Operation::Unmap) => return None,
        Subject::Other(operation) => operation.name().into(),
    };
    Some(match timed.map(|timed| timed.call.site.place()) {
        Some(place) if place.is_known() => format!("{name} at {}", place.position()),
        _ => name,
    })
}
