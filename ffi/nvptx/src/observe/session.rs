//! The process's report and trace, which outlive its devices.

use std::ffi::{c_int, c_void};
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use offmap_protocol::{DeviceReport, Process, Report, Reporter, Settings, Trace};

use crate::error::{catch_panic, warn};
use crate::sys::lock::{Mutex, REPORT};

pub struct Session {
    reporter: Reporter,
    /// In order of index.
    devices: Mutex<Vec<DeviceReport>, REPORT>,
    trace: Option<(PathBuf, Mutex<Trace>)>,
}

/// Made when a device first starts, so that it belongs to the process that does the work even if
/// that was forked after the plugin loaded.
static SESSION: OnceLock<Option<Session>> = OnceLock::new();

/// Arranges for the report to be delivered at exit. This is called before libgomp registers its exit
/// handler, so that ours runs after that one.
pub fn start(settings: &Settings) {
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
    if settings.observed() && LOADED.set((std::process::id(), settings.clone())).is_ok() {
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
                trace: open_trace(settings),
            })
        };
        SESSION.get_or_init(open).as_ref()
    }

    pub fn trace(&self) -> Option<&Mutex<Trace>> {
        self.trace.as_ref().map(|(_, trace)| trace)
    }

    pub fn begin_device(&self, index: usize, backend: &str, name: &str) {
        self.update(index, |device| {
            (device.backend, device.name) = (backend.into(), name.into());
            device.incomplete = true;
        });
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
    fn update(&self, index: usize, change: impl FnOnce(&mut DeviceReport)) {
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
