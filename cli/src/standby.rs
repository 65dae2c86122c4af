//! Saves the report and the trace when the command itself is killed.
//!
//! After `MPI_Abort`, launchers send SIGKILL to each rank's process group, at once or moments after
//! SIGTERM. So the command keeps a process in a session of its own, which writes the files if the
//! command dies first. A batch system may kill that process too, so it also saves the report while
//! the program runs, at intervals that double from a second to half a minute.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offmap_protocol::{
    PathPattern, Report, ReportTarget, Settings, collect, complete_traces, is_stream, write_report,
};

use crate::signals;

const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// How often, and how many times, to look whether a killed program has gone.
const PAUSE: Duration = Duration::from_millis(5);
const PAUSES: u32 = 1000;

/// The process, which is ended when this is dropped.
pub struct Standby {
    pid: libc::pid_t,
    directory: PathBuf,
    _lock: Option<File>,
}

impl Standby {
    /// Starts it, if there are files to save. `scratch` holds `directory`, and is removed with it.
    ///
    /// # Safety
    ///
    /// This process has one thread.
    pub unsafe fn start(settings: &Settings, scratch: &Path, directory: &Path) -> Option<Self> {
        let report = match &settings.report {
            Some(ReportTarget::File(pattern)) => Some(pattern),
            _ => None,
        };
        report.or(settings.trace.as_ref())?;
        let command = std::process::id();
        // SAFETY: by this function's contract, the child may do all that its parent may.
        match unsafe { libc::fork() } {
            -1 => None,
            0 => {
                let _ = std::panic::catch_unwind(|| {
                    stand_by(command, report, directory);
                    std::fs::remove_dir_all(scratch)
                });
                // SAFETY: this ends the child without running the parent's destructors.
                unsafe { libc::_exit(0) }
            }
            pid => Some(Self {
                pid,
                directory: directory.into(),
                _lock: None,
            }),
        }
    }

    /// Keeps the process from writing for as long as the command lives, which now writes itself.
    pub fn hold(&mut self) {
        self._lock = lock(&self.directory);
    }

    /// Says that the files are complete, so that only the scratch directory is left to see to.
    pub fn note_delivery(&self) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(self.pid, libc::SIGRTMIN()) };
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, std::ptr::null_mut(), 0);
        }
    }
}

/// Returns once `command` has died and its files have been written.
fn stand_by(command: u32, report: Option<&PathPattern>, directory: &Path) {
    let (blocked, death) = (signals::set(signals::passed_on()), libc::SIGHUP);
    // SAFETY: the set is valid, the name ends in NUL, and the calls change only this process.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"report-standby".as_ptr());
        libc::prctl(libc::PR_SET_PDEATHSIG, death);
    }
    let (delivery, mut is_delivered) = (signals::set([libc::SIGRTMIN()]), false);
    let mut save = || {
        let _lock = lock(directory);
        let mut notes = std::iter::from_fn(|| signals::take(&delivery, Some(Duration::ZERO)));
        is_delivered |= notes.any(|note| note.sender as u32 == command);
        if let Some(pattern) = report.filter(|_| !is_delivered) {
            save_report(pattern, directory);
        }
    };
    let mut interval = FIRST_INTERVAL;
    while std::os::unix::process::parent_id() == command {
        if signals::take(&signals::set([death]), Some(interval)).is_none() {
            save();
            interval = LONGEST_INTERVAL.min(2 * interval);
        }
    }
    save();
    for _ in 0..PAUSES {
        match complete_traces(directory) {
            Ok(false) => std::thread::sleep(PAUSE),
            Ok(true) | Err(_) => break,
        }
    }
}

/// Nobody is there to hear of a failure, and a pipe takes only the command's own report.
fn save_report(pattern: &PathPattern, directory: &Path) {
    let report = collect(directory, &|_| true, &offmap_places::resolve).unwrap_or_default();
    for (path, report) in by_file(pattern, &report) {
        if !is_stream(&path) {
            let _ = write_report(&path, &report);
        }
    }
}

/// Divides a report among its files. Processes whose names for the file agree share it.
pub fn by_file(pattern: &PathPattern, report: &Report) -> BTreeMap<PathBuf, Report> {
    let mut files = BTreeMap::<PathBuf, Report>::new();
    for device in &report.devices {
        let file = files.entry(pattern.expand(&device.process)).or_default();
        file.devices.push(device.clone());
    }
    files
}

/// Waits until no other process has locked `directory`, and locks it until the result is dropped.
fn lock(directory: &Path) -> Option<File> {
    let file = File::open(directory).ok()?;
    // SAFETY: the descriptor is open.
    (unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } == 0).then_some(file)
}
