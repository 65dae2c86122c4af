//! The process's report and trace, which outlive its devices.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use offmap_places::Site;
use offmap_protocol::{
    DeviceReport, Operation, Process, Report, Reporter, Settings, Trace, now_ns, process_start_ns,
};

use super::profile::Profile;
use super::record::Record;
use super::timeline::Timeline;
use crate::error::{catch_panic, warn};
use crate::gomp::{self, message};
use crate::sys::lock::{Mutex, RECORD, REPORT};

pub struct Session {
    reporter: Reporter,
    /// In order of index.
    devices: Mutex<Vec<DeviceReport>, REPORT>,
    /// By index. A device that is started again carries on with its record.
    records: Mutex<BTreeMap<usize, Arc<Mutex<Record, RECORD>>>>,
    trace: Option<(PathBuf, Mutex<Trace>)>,
}

/// When the plugin started the driver, until the first device to start accounts for that.
static DRIVER_START: Mutex<Option<Range<u64>>> = Mutex::new(None);

/// Made when a device first starts, so that it belongs to the process that does the work even if
/// that was forked after the plugin loaded.
static SESSION: OnceLock<Option<Session>> = OnceLock::new();

/// Arranges for the report to be delivered at exit. This is called before libgomp registers its exit
/// handler, so that ours runs after that one. The plugin began to start at `started_ns`.
pub fn start(settings: &Settings, started_ns: u64) {
    /// The process that loaded the plugin, and the settings.
    static LOADED: OnceLock<(u32, Settings)> = OnceLock::new();
    extern "C" fn deliver(_: c_int, _: *mut c_void) {
        if let Some((process, settings)) = LOADED.get()
            && (SESSION.get().is_some() || *process == std::process::id())
            && !offmap_exit::is_forked()
        {
            let _ = catch_panic(|| Ok(Session::get(settings).map(Session::finish)));
        }
    }
    // SAFETY: libgomp never unloads a plugin that it has asked for its devices, and the plugin never
    // closes its handle of libgomp.
    unsafe { offmap_places::set_libgomp(gomp::get().address()) };
    if settings.observed() && LOADED.set((std::process::id(), settings.clone())).is_ok() {
        *DRIVER_START.lock() = Some(started_ns..now_ns());
        if settings.check {
            // SAFETY: libgomp never unloads a plugin that it has asked for its devices.
            unsafe { message::keep_last() };
        }
        // An `atexit` handler would run with the plugin's destructors, which come before libgomp's
        // fini when a library's constructor has loaded the plugin.
        // SAFETY: libgomp never unloads a plugin that it has asked for its devices.
        unsafe { offmap_exit::on_exit(deliver, std::ptr::null_mut()) };
    }
}

fn open_trace(settings: &Settings) -> Option<(PathBuf, Mutex<Trace>)> {
    let process = Process::current();
    let path = settings.trace.as_ref()?.expand(&process);
    let opened = Trace::open(&path, settings.collect.as_deref());
    let mut trace = opened.inspect_err(|error| complain(&path, error)).ok()?;
    trace.name_process(&process.to_string());
    Some((path, Mutex::new(trace)))
}

fn complain(path: &std::path::Path, error: &io::Error) {
    warn(format_args!("cannot write the trace to {path:?}: {error}"));
}

impl Session {
    /// `None` unless something is asked for.
    pub fn get(settings: &Settings) -> Option<&'static Self> {
        let open = || {
            Some(Self {
                reporter: Reporter::new(settings)?,
                devices: Mutex::default(),
                records: Mutex::default(),
                trace: open_trace(settings),
            })
        };
        SESSION.get_or_init(open).as_ref()
    }

    fn trace(&self) -> Option<&Mutex<Trace>> {
        self.trace.as_ref().map(|(_, trace)| trace)
    }

    pub fn is_tracing(&self) -> bool {
        self.trace.is_some()
    }

    /// Returns the record of a device that began to start at `started_ns`.
    pub fn begin_device(
        &'static self,
        index: usize,
        backend: &str,
        name: &str,
        started_ns: u64,
    ) -> Arc<Mutex<Record, RECORD>> {
        let driver_start = DRIVER_START.lock().take();
        let new = || {
            let mut counters = self.reporter.counters(index as u32);
            let first_ns = driver_start.as_ref().map_or(started_ns, |time| time.start);
            counters.totals().started_ns = process_start_ns().unwrap_or(first_ns).min(first_ns);
            let timeline = self.trace().map(|trace| Timeline::new(trace, index as u32));
            Arc::new(Mutex::new(Record::new(Profile::new(counters), timeline)))
        };
        let record = self.records.lock().entry(index).or_insert_with(new).clone();
        {
            let (profile, now) = (&mut record.lock().profile, now_ns());
            let row = profile.row(Site::UNKNOWN, Operation::Start, Site::UNKNOWN);
            profile.counts(row).tally.count += 1;
            for time in [Some(started_ns..now), driver_start].into_iter().flatten() {
                profile.counts(row).enter(time.start);
                profile.counts(row).leave(time.end);
            }
            profile.counters.totals().latest_ns = now;
        }
        self.update(index, |device| {
            (device.backend, device.name) = (backend.into(), name.into());
            device.incomplete = true;
        });
        record
    }

    pub fn end_device(&self, index: usize, add_record: impl FnOnce(&mut DeviceReport)) {
        self.update(index, |device| {
            add_record(device);
            device.incomplete = false;
        });
        // The error is kept for `finish`.
        let _ = self.trace().map(|trace| trace.lock().flush());
    }

    /// Changes a device's entry, and hands on the report in case the process never exits properly.
    pub fn update(&self, index: usize, change: impl FnOnce(&mut DeviceReport)) {
        let (mut devices, index) = (self.devices.lock(), index as u32);
        let found = devices.binary_search_by_key(&index, |device| device.index);
        let place = found.unwrap_or_else(|place| {
            devices.insert(place, DeviceReport::default());
            place
        });
        devices[place].index = index;
        change(&mut devices[place]);
        self.reporter.update(Report::new(devices.clone()));
    }

    fn finish(&self) {
        if let Some((path, trace)) = &self.trace
            && let Err(error) = trace.lock().flush()
        {
            complain(path, &error);
        }
        let devices = std::mem::take(&mut *self.devices.lock());
        self.reporter.finish(Report::new(devices));
    }
}
