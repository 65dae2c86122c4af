//! How a report gets from a plugin to the user.
//!
//! Under `offmap run`, each process leaves its report in a directory that the command names, and
//! the command merges them, so processes cannot overwrite each other. With no command waiting, the
//! plugin writes or prints the report itself.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::clock::now_ns;
use crate::counters::{self, Counters, Resolve};
use crate::files::is_stream;
use crate::findings_text::Findings;
use crate::loss::note_loss;
use crate::report::{Process, REPORT_VERSION, Report};
use crate::settings::{ReportTarget, Settings};
use crate::summary::Summary;

/// Delivers the reports of one plugin in one process.
#[derive(Debug)]
pub struct Reporter {
    process: Process,
    /// This reporter's file in the command's directory.
    piece: Option<PathBuf>,
    target: Option<ReportTarget>,
    check: bool,
}

impl Reporter {
    /// A reporter for the calling process, or `None` if nobody wants a report.
    pub fn new(settings: &Settings) -> Option<Self> {
        settings.observed().then(|| {
            let process = Process::current();
            // The time sorts the pieces, and tells apart plugins and processes that share an id.
            let name = format!("{:020}-{}.json", now_ns(), process.pid);
            Self {
                process,
                piece: settings.collect.as_ref().map(|dir| dir.join(name)),
                target: settings.report.clone(),
                check: settings.check,
            }
        })
    }

    /// Counters for device `index`, from which [`collect`] completes its entry if the process dies.
    pub fn counters(&self, index: u32) -> Counters {
        let path = self.piece.as_ref().map(|piece| counters_of(piece, index));
        Counters::new(path.as_deref())
    }

    /// Records the report so far, in case the process never reaches [`Reporter::finish`].
    ///
    /// Prints nothing. Each call replaces the last.
    pub fn update(&self, report: Report) {
        if let (Some(piece), Some(report)) = (&self.piece, self.sign(report)) {
            leave_piece(piece, &report);
        }
    }

    /// Delivers the final report. A failure is printed on stderr. Does nothing in a forked child.
    pub fn finish(&self, report: Report) {
        let Some(report) = self.sign(report) else {
            return;
        };
        if (self.piece.as_ref()).is_some_and(|piece| leave_piece(piece, &report)) {
            return;
        }
        let mut text = String::new();
        match &self.target {
            Some(ReportTarget::Summary) if report.devices.is_empty() => {
                let process = &self.process;
                text +=
                    &format!("offmap: {process} never used a device; try offmap doctor on it\n");
            }
            Some(ReportTarget::Summary) => text += &Summary(&report).to_string(),
            Some(ReportTarget::File(pattern)) => {
                let mut path = pattern.expand(&self.process);
                // The command has gone or is on another machine, and it writes this name too.
                if self.piece.is_some() && !pattern.separates_processes() && !is_stream(&path) {
                    path.as_mut_os_string()
                        .push(format!(".{}", self.process.pid));
                }
                if let Err(error) = write_report(&path, &report) {
                    text += &format!("offmap: cannot write the report to {path:?}: {error}\n");
                }
            }
            None => {}
        }
        if self.check && self.target != Some(ReportTarget::Summary) {
            text += &Findings(&report).to_string();
        }
        let _ = io::stderr().write_all(text.as_bytes());
    }

    fn sign(&self, mut report: Report) -> Option<Report> {
        for device in &mut report.devices {
            device.process = self.process.clone();
        }
        (self.process.pid == std::process::id()).then_some(report)
    }
}

/// Leaves a report for the command, or else word that one is lost. Returns whether it was written.
pub fn leave_piece(piece: &Path, report: &Report) -> bool {
    write_report(piece, report)
        .inspect_err(|_| note_loss(piece))
        .is_ok()
}

fn counters_of(piece: &Path, index: u32) -> PathBuf {
    piece.with_extension(format!("{index}.counters"))
}

/// Merges the reports that processes left in `directory`, by rank and then oldest first, and
/// completes those that are unfinished. `lasted` says whether the process with some id was running
/// until now; the time of any other ends with its last call.
pub fn collect(
    directory: &Path,
    lasted: &dyn Fn(u32) -> bool,
    resolve: Resolve,
) -> io::Result<Report> {
    let now = now_ns();
    let mut pieces = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension() == Some("json".as_ref()) {
            pieces.push(path);
        }
    }
    pieces.sort();
    let mut devices = Vec::new();
    for piece in &pieces {
        for mut device in read_report(piece)?.devices {
            if device.incomplete
                && let Ok(file) = fs::read(counters_of(piece, device.index))
            {
                let end_ns = lasted(device.process.pid).then_some(now);
                counters::recover(&mut device, &file, end_ns, resolve);
            }
            devices.push(device);
        }
    }
    devices.sort_by_key(|device| device.process.rank);
    Ok(Report::new(devices))
}

/// Reads a report that this release or an earlier one wrote.
pub fn read_report(path: &Path) -> io::Result<Report> {
    /// Unlike a `Report`, this has no defaults, so that other JSON does not pass for one.
    #[derive(serde::Deserialize)]
    struct Stored {
        version: u32,
        devices: Vec<crate::report::DeviceReport>,
    }
    let file = io::BufReader::new(File::open(path)?);
    match serde_json::from_reader(file) {
        Ok(Stored {
            version: REPORT_VERSION,
            devices,
        }) => Ok(Report::new(devices)),
        Ok(Stored { version, .. }) => Err(io::Error::other(format!(
            "it is a report of version {version}, and this offmap reads version {REPORT_VERSION}"
        ))),
        Err(error) if error.is_io() => Err(error.into()),
        Err(error) => Err(io::Error::other(format!(
            "it is not a whole offmap report ({error})"
        ))),
    }
}

/// Writes `report` so that a reader sees the old file or the whole new one.
pub fn write_report(path: &Path, report: &Report) -> io::Result<()> {
    let mut json = serde_json::to_vec_pretty(report)?;
    json.push(b'\n');
    if is_stream(path) {
        // The first fails on a pipe that has no reader, for which the second would wait for ever.
        let mut options = File::options();
        let _probe = (options.append(true).custom_flags(libc::O_NONBLOCK)).open(path)?;
        return options.custom_flags(0).open(path)?.write_all(&json);
    }
    let (path, draft) = draft_beside(path);
    let mut file = File::create_new(&draft)?;
    let written = file
        .write_all(&json)
        .and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Fails as [`write_report`] would, but changes nothing.
pub fn check_writable(path: &Path) -> io::Result<()> {
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(io::Error::from_raw_os_error(libc::EISDIR));
    }
    if is_stream(path) {
        // Opening a pipe and closing it again would end its reader.
        return fs::metadata(path).map(drop);
    }
    match File::options().write(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let (_, draft) = draft_beside(path);
    File::create_new(&draft)?;
    fs::remove_file(draft)
}

/// The file that `path` leads to, and an unused name in the same directory.
fn draft_beside(path: &Path) -> (PathBuf, PathBuf) {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let draft = path.with_file_name(format!(".offmap-{}-{}.tmp", std::process::id(), now_ns()));
    (path, draft)
}
