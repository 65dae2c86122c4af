//! `offmap run`: becomes the program, or waits for it and delivers what its processes reported.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use clap::ArgMatches;
use offmap_protocol::{
    COLLECT, DeviceChoice, Findings, PathPattern, Process, Report, ReportTarget, Settings, Summary,
    Trace, check_writable, collect, complete_traces, is_any_lost, leave_piece, now_ns,
    watch_for_loss, write_report,
};

use crate::failure::{CHECK_FAILED, Failure, REFUSED, reason, say, tell};
use crate::machine::{self, Cuda};
use crate::program::{self, Program};
use crate::standby::{Standby, by_file};
use crate::{diagnosis, options, supervise, tree};

/// Returns the status to exit with, unless this process becomes the program.
pub fn run(arguments: &ArgMatches) -> Result<u8, Failure> {
    let mut settings = options::settings(arguments)?;
    let mut words = arguments
        .get_many::<OsString>("PROGRAM")
        .unwrap_or_default();
    let name = words.next().cloned().unwrap_or_default();
    let cannot_run = |error| Failure::cannot_run(&name, &error);
    let path = program::find(&name).map_err(cannot_run)?;
    let device = machine::device(&settings);
    // libgomp would fall back to the host without a word.
    if device == DeviceChoice::Cuda && !machine::may_have_nvidia_gpu() {
        return Err(Failure::refused(diagnosis::no_gpu(device)));
    }
    if device == DeviceChoice::Layer && settings.trace.is_some() {
        let why = "--trace needs the cuda or the host device: the layer does not time kernels";
        return Err(Failure::refused(why));
    }
    let mut command = Command::new(&name);
    supervise::keep_sigpipe(&mut command);
    command.args(words).env("OFFMAP_DEVICE", device.as_str());
    let directory =
        tree::first_on_library_path(device, options::names_device(arguments, &settings))?;
    command.env("LD_LIBRARY_PATH", tree::library_path(directory));

    // Where ROCm is installed without an AMD GPU, GCC's gcn plugin prints a "fatal error" in every
    // program and carries on. It is silent when it cannot open HSA.
    let chosen = std::env::var_os("HSA_RUNTIME_LIB").is_some();
    if !chosen && device != DeviceChoice::Layer && !Path::new("/dev/kfd").exists() {
        command.env("HSA_RUNTIME_LIB", "/dev/null");
    }

    let outer = settings.collect.take().filter(|outer| outer.is_dir());
    let mut run_name = None;
    if let Some(outer) = &outer {
        // What this run only inherits, the enclosing `offmap run` delivers.
        let own = |name| arguments.contains_id(name);
        settings.fail_on_leak &= own("OFFMAP_FAIL_ON_LEAK");
        settings.check &= own("OFFMAP_CHECK") || settings.fail_on_leak;
        settings.report = settings.report.filter(|_| own("OFFMAP_REPORT"));
        settings.trace = settings.trace.filter(|_| own("OFFMAP_TRACE"));
        run_name = outer.file_name().filter(|_| settings.trace.is_none());
    }
    if !settings.observed() {
        return Err(cannot_run(command.exec()));
    }

    let (scratch, directory) = scratch_directory(run_name)?;
    prepare_outputs(&settings, &directory, &mut command)?;
    // SAFETY: the command has started no thread.
    let mut standby = unsafe { Standby::start(&settings, scratch.path(), &directory) };
    let (pid, status) = supervise::run(command).map_err(cannot_run)?;
    standby.iter_mut().for_each(Standby::hold);

    let report = collect(&directory, &|ended| ended == pid, &offmap_places::resolve);
    let report = report.inspect_err(|error| {
        say(&format!(
            "cannot read the reports in {}: {}",
            directory.display(),
            reason(error)
        ));
    });
    let (collected, report) = (report.is_ok(), report.unwrap_or_default());
    if let Err(error) = complete_traces(&directory) {
        say(&format!("cannot complete the trace: {}", reason(&error)));
    }
    let is_complete = !is_any_lost(&directory);
    if let Some(outer) = outer {
        // The enclosing run may have ended since, and then wants nothing.
        leave_piece(&outer.join(format!("{:020}-{pid}.json", now_ns())), &report);
    }
    if !is_complete {
        let place = std::env::temp_dir();
        say(&format!(
            "a process could not leave its report in {}, so the result is incomplete; check the free space and ulimit -f, or set TMPDIR",
            place.display()
        ));
    } else if report.devices.is_empty() {
        let cause = likely_cause(&path, &settings, status.success());
        say(&format!("{} never used a device: {cause}", name.display()));
    } else if report.devices.iter().all(|device| device.launches == 0)
        && let Some(program) = Program::read(&path).filter(|program| program.regions > 0)
        && let Some(cause) = diagnosis::of_program(&program, device)
    {
        // Without an image, OpenACC starts the device and then says "target function wasn't mapped".
        // OpenMP runs its regions on the host without a word.
        say(&format!("{} launched no kernel: {cause}", name.display()));
    }
    let delivered = deliver(&settings, &report, pid);
    // The standby goes last, because this process may be killed before the directory is gone.
    standby.iter().for_each(Standby::note_delivery);
    drop((scratch, standby));
    if settings.check && report.has_findings() && !was_stopped(status) {
        // A wrong answer or a crash is most likely an effect of what was found.
        if !status.success() {
            say(&format!("{} itself ended with {status}", name.display()));
        }
        return Ok(CHECK_FAILED);
    }
    Ok(match supervise::pass_on(status) {
        0 if settings.check && report.has_unwaited_work() => CHECK_FAILED,
        0 if settings.fail_on_leak && report.has_leaks() => CHECK_FAILED,
        0 if !collected || !is_complete || !delivered => REFUSED,
        status => status,
    })
}

/// Whether the program was ended by a signal that it did not bring upon itself.
fn was_stopped(status: ExitStatus) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    (status.signal())
        .is_some_and(|signal| ![SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV].contains(&signal))
}

/// A private directory for the processes' reports. Its name also marks the run's traces, so a run
/// that adds to an enclosing run's trace passes that run's `name`.
fn scratch_directory(
    name: Option<&std::ffi::OsStr>,
) -> Result<(tempfile::TempDir, PathBuf), Failure> {
    let make = || {
        let mut builder = tempfile::Builder::new();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let scratch = builder
            .prefix("offmap-")
            .rand_bytes(12)
            .permissions(private)
            .tempdir()?;
        let mut directory = scratch.path().to_owned();
        directory.extend(name);
        std::fs::create_dir_all(&directory)?;
        watch_for_loss(&directory)?;
        Ok((scratch, directory))
    };
    make().map_err(|error: io::Error| {
        let (place, cause) = (std::env::temp_dir(), error.kind());
        Failure::refused(format!(
            "cannot make a directory in {}: {cause}; set TMPDIR",
            place.display()
        ))
    })
}

/// Refuses outputs that cannot be written, then tells the program where they go.
fn prepare_outputs(
    settings: &Settings,
    directory: &Path,
    command: &mut Command,
) -> Result<(), Failure> {
    let process = Process::current();
    let report = match &settings.report {
        Some(ReportTarget::File(pattern)) => Some(pattern),
        _ => None,
    };
    let place = |pattern: &PathPattern| {
        let path = std::path::absolute(pattern.expand(&process)).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    let [report_place, trace_place] = [report, settings.trace.as_ref()].map(|p| p.and_then(place));
    if report_place.is_some() && report_place == trace_place {
        return Err(Failure::refused("--report and --trace name the same file"));
    }
    let outputs = [
        ("report", "OFFMAP_REPORT", report),
        ("trace", "OFFMAP_TRACE", settings.trace.as_ref()),
    ];
    for (what, variable, pattern) in outputs {
        let Some(pattern) = pattern else { continue };
        let path = pattern.expand(&process);
        // `offmap run --trace ./wrapper ./solver` must not destroy the wrapper.
        if program::is_program(&path) {
            let path = path.display();
            let message = format!("--{what} takes a file to write, and {path} is a program");
            return Err(Failure::refused(message));
        }
        check_writable(&path).map_err(|error| Failure::refused(unwritable(what, &path, &error)))?;
        if process.rank == Some(1) && !pattern.separates_ranks() {
            say(&format!(
                "each rank will replace the {what} {}; put %r in its name",
                path.display()
            ));
        }
        command.env(variable, pattern.as_os_str());
    }
    // An earlier run's trace must not pass for this one's.
    if let Some(pattern) = settings.trace.as_ref().filter(|p| !p.separates_processes()) {
        let path = pattern.expand(&process);
        Trace::open(&path, Some(directory))
            .map_err(|error| Failure::refused(unwritable("trace", &path, &error)))?;
    }
    command.env(COLLECT, directory);
    Ok(())
}

fn unwritable(what: &str, path: &Path, error: &io::Error) -> String {
    format!(
        "cannot write the {what} to {}: {}",
        path.display(),
        reason(error)
    )
}

/// Prints or writes `report`, and says whether that worked.
fn deliver(settings: &Settings, report: &Report, pid: u32) -> bool {
    if settings.check && settings.report != Some(ReportTarget::Summary) {
        tell(&Findings(report).to_string());
    }
    match &settings.report {
        Some(ReportTarget::File(pattern)) => return write_files(pattern, report, pid),
        Some(ReportTarget::Summary) => tell(&Summary(report).to_string()),
        None => {}
    }
    true
}

fn write_files(pattern: &PathPattern, report: &Report, pid: u32) -> bool {
    let mut files = by_file(pattern, report);
    if files.is_empty() {
        let child = Process {
            pid,
            ..Process::current()
        };
        files.insert(pattern.expand(&child), Report::default());
    }
    let mut all_written = true;
    for (path, report) in &files {
        if let Err(error) = write_report(path, report) {
            say(&unwritable("report", path, &error));
            all_written = false;
        }
    }
    all_written
}

fn likely_cause(path: &Path, settings: &Settings, succeeded: bool) -> String {
    let device = machine::device(settings);
    let program = Program::read(path);
    let of_program = || {
        let program = program.as_ref()?;
        let of_libgomp = || diagnosis::of_libgomp(program.libgomp.as_ref()?);
        diagnosis::of_program(program, device).or_else(of_libgomp)
    };
    let of_machine = || {
        let probe = (device != DeviceChoice::Host).then(Cuda::probe).flatten();
        match machine::device_count(settings, probe.as_ref().map_or(0, Cuda::count)) {
            0 => Some(diagnosis::no_gpu(device)),
            count => diagnosis::of_device_numbers(count).pop(),
        }
    };
    let known = diagnosis::of_environment(device).pop();
    known
        .or_else(of_program)
        .or_else(of_machine)
        .unwrap_or_else(|| {
            match program {
                None => "it is a script; try offmap doctor on the program that it starts",
                Some(_) if succeeded => "it reached no offload region, or chose the host itself",
                Some(_) => "it failed before its first offload region",
            }
            .to_owned()
        })
}
