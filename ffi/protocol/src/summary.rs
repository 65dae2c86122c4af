//! The report in words.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::advice::advise;
use crate::findings_text::{self, UNFINISHED};
use crate::names::Printable;
use crate::place::{Place, debug_hint};
use crate::profile::{Line, Operation, Time};
use crate::report::{DeviceReport, Report};
use crate::units::{Bytes, count, time};

/// A table has at most this many rows.
const SHOWN: usize = 10;

/// What `--report -` prints: whole lines, a paragraph for each device.
pub struct Summary<'a>(pub &'a Report);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.devices.iter().try_for_each(|d| one_device(f, d))?;
        hint(f, self.0)
    }
}

/// Like [`Summary`], but the processes of one program, such as the ranks of a job, are summed.
pub struct JobSummary<'a>(pub &'a Report);

impl Display for JobSummary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut programs = BTreeMap::<_, Vec<_>>::new();
        for device in &self.0.devices {
            let devices = programs.entry(&device.process.program).or_default();
            devices.push(device);
        }
        for devices in programs.values() {
            match processes(devices) {
                1 => devices.iter().try_for_each(|d| one_device(f, d))?,
                processes => job(f, devices, processes)?,
            }
        }
        hint(f, self.0)
    }
}

/// How many processes there are. A process has one entry for each of its devices.
fn processes(devices: &[&DeviceReport]) -> usize {
    let entries: BTreeSet<_> = devices.iter().map(|d| (&d.process, d.index)).collect();
    let processes: BTreeSet<_> = entries.iter().map(|(process, _)| process).collect();
    processes.len() + devices.len() - entries.len()
}

fn one_device(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    let (backend, name) = (Printable(&device.backend), Printable(&device.name));
    let (process, index) = (&device.process, device.index);
    writeln!(f, "offmap: {process} on {backend} device {index}, {name}")?;
    if !device.has_figures() {
        return writeln!(f, "  no figures: {UNFINISHED}");
    }
    figures(f, device)?;
    if !device.incomplete {
        at_exit(f, device)?;
    }
    Troubles(device).fmt(f)
}

fn job(f: &mut Formatter<'_>, devices: &[&DeviceReport], processes: usize) -> fmt::Result {
    let program = Printable(&devices[0].process.program);
    let is_ranked = devices.iter().all(|device| device.process.rank.is_some());
    let members = if is_ranked { "ranks" } else { "processes" };
    writeln!(f, "offmap: {program}, the sum of {processes} {members}")?;
    let sum = DeviceReport::sum(devices);
    figures(f, &sum)?;
    at_exit(f, &sum)?;

    let on_device =
        |device: &&&DeviceReport| device.time.wall_ns.saturating_sub(device.time.host_ns);
    let timed = devices.iter().filter(|device| device.time.wall_ns > 0);
    let (least, most) = (
        timed.clone().min_by_key(on_device),
        timed.max_by_key(on_device),
    );
    for (label, device) in [("most", most), ("least", least)] {
        if let Some(device) = device {
            let (spent, process) = (time(on_device(&device)), &device.process);
            writeln!(f, "  {label:<8} {spent} in device calls: {process}")?;
        }
    }
    for device in devices {
        let text = Troubles(device).to_string();
        if !text.is_empty() {
            write!(
                f,
                "offmap: {}, device {}\n{text}",
                device.process, device.index
            )?;
        }
    }
    Ok(())
}

fn figures(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    wall_time(f, &device.time)?;
    kernels(f, device)?;

    let (up, down) = (Bytes(device.uploaded_bytes), Bytes(device.downloaded_bytes));
    write!(f, "  moved    {up} to the device, {down} back")?;
    if device.copied_bytes > 0 {
        write!(f, ", {} within it", Bytes(device.copied_bytes))?;
    }
    writeln!(f)?;
    copies(f, &device.lines)?;
    waits(f, &device.lines)?;
    writeln!(
        f,
        "  memory   peak {} live, {} reserved; {}, {}",
        Bytes(device.peak_live_bytes),
        Bytes(device.peak_reserved_bytes),
        count(device.allocations, "allocation", "allocations"),
        count(device.cache_hits, "cache hit", "cache hits"),
    )?;
    if device.spilled_maps > 0 {
        let blocks = count(device.spilled_maps, "block", "blocks");
        let peak = Bytes(device.peak_spilled_bytes);
        writeln!(f, "  spilled  {blocks} to host memory, peak {peak}")?;
    }
    for advice in advise(&device.lines).take(SHOWN) {
        writeln!(f, "  advice   {} {}", advice.place, advice.problem)?;
        directive(f, 13, advice.place)?;
        writeln!(f, "           to help, {}", advice.change)?;
    }
    Ok(())
}

fn wall_time(f: &mut Formatter<'_>, spent: &Time) -> fmt::Result {
    if spent.wall_ns == 0 {
        return Ok(());
    }
    let parts = [
        (spent.kernels_ns, "kernels"),
        (spent.copies_ns, "copies"),
        (spent.waits_ns, "waits"),
        (spent.memory_ns, "allocating and freeing"),
        (spent.linking_ns, "linking"),
        (spent.start_ns, "starting the device"),
        (spent.host_ns, "the host"),
    ];
    let sum: f64 = parts.iter().map(|&(ns, _)| ns as f64).sum();
    write!(f, "  time     {} of wall time", time(spent.wall_ns))?;
    if sum > spent.wall_ns as f64 * 1.01 {
        write!(f, ", and {} over all threads", time(sum as u64))?;
    }
    writeln!(f)?;
    for (ns, name) in parts {
        let share = 100.0 * ns as f64 / sum.max(1.0);
        writeln!(f, "  {share:>9.0}%  {:>9}  {name}", time(ns))?;
    }
    Ok(())
}

fn kernels(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    let launches = count(device.launches, "launch", "launches");
    writeln!(f, "  kernels  {launches}")?;
    let heading = "    launches       time  kernel";
    table(f, heading, device.kernels.iter(), |f, kernel| {
        let time = match kernel.timed_launches {
            0 => "-".to_owned(),
            timed if timed < kernel.launches => format!("~{}", time(kernel.estimated_time_ns)),
            _ => time(kernel.device_time_ns),
        };
        let name = Printable(&kernel.name);
        write!(f, "  {:>10}  {time:>9}  {name}", kernel.launches)?;
        if kernel.place.is_known() {
            write!(f, " at {}", kernel.place.position())?;
        }
        if (1..kernel.launches).contains(&kernel.timed_launches) {
            write!(f, " (estimated from {} timed)", kernel.timed_launches)?;
        }
        writeln!(f)?;
        directive(f, 27, &kernel.place)?;
        (kernel.one_lane.iter())
            .try_for_each(|why| writeln!(f, "{:27}on one lane: it {}", "", Printable(why)))
    })
}

fn copies(f: &mut Formatter<'_>, lines: &[Line]) -> fmt::Result {
    let copies = lines.iter().filter(|line| line.operation.is_copy());
    table(
        f,
        "      copies       time      bytes  line",
        copies,
        |f, line| {
            let (time, bytes, kind) =
                (time(line.time_ns), Bytes(line.bytes), line.operation.name());
            let place = &line.place;
            writeln!(
                f,
                "  {:>10}  {time:>9}  {bytes:>9}  {kind} at {place}",
                line.count
            )?;
            match &line.mapped_at {
                // The end of a data region has no directive of its own to name the arrays.
                Some(mapped) if place.directive.is_empty() => {
                    writeln!(f, "{:38}mapped at {mapped:#}", "")
                }
                _ => directive(f, 38, place),
            }
        },
    )
}

fn waits(f: &mut Formatter<'_>, lines: &[Line]) -> fmt::Result {
    let waits = lines
        .iter()
        .filter(|line| line.operation == Operation::Wait);
    table(f, "       waits       time  line", waits, |f, line| {
        let (time, place) = (time(line.time_ns), &line.place);
        writeln!(f, "  {:>10}  {time:>9}  {place}", line.count)?;
        directive(f, 27, place)
    })
}

/// Writes nothing if there are no `rows`.
fn table<T>(
    f: &mut Formatter<'_>,
    heading: &str,
    rows: impl Iterator<Item = T>,
    write_row: impl Fn(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        writeln!(f, "{heading}")?;
    }
    (rows.by_ref().take(SHOWN)).try_for_each(|row| write_row(f, row))?;
    match rows.count() {
        0 => Ok(()),
        more => writeln!(
            f,
            "           and {more} more; --report FILE lists them all"
        ),
    }
}

fn directive(f: &mut Formatter<'_>, indent: usize, place: &Place) -> fmt::Result {
    match place.directive.as_str() {
        "" => Ok(()),
        text => writeln!(f, "{:indent$}{}", "", Printable(text)),
    }
}

fn at_exit(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    let fini = device.fini;
    write!(f, "  at exit  {} active", count(fini.active, "map", "maps"))?;
    if fini.active > 0 {
        write!(
            f,
            ": {} drained, {} abandoned",
            fini.drained, fini.abandoned
        )?;
    }
    if fini.abandoned_bytes > 0 {
        write!(f, " ({})", Bytes(fini.abandoned_bytes))?;
    }
    writeln!(f)
}

/// What went wrong on a device; nothing for a correct program that ran to its end.
struct Troubles<'a>(&'a DeviceReport);

impl Display for Troubles<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let device = self.0;
        match (device.incomplete, &device.stopped_in) {
            (true, Some(place)) => writeln!(f, "  stopped  at {place:#}")?,
            (true, None) => writeln!(f, "  stopped  before the device was finalised")?,
            (false, _) => {}
        }
        // An unfinished process has not been checked, which the line above implies.
        for line in findings_text::lines(device)
            .iter()
            .filter(|line| !line.ends_with(UNFINISHED))
        {
            writeln!(f, "           {line}")?;
        }
        let failure = device.failure.iter().flat_map(|failure| failure.lines());
        for (number, line) in failure.enumerate() {
            writeln!(f, "  {:<8} {line}", if number == 0 { "failed" } else { "" })?;
        }
        match &device.fault {
            Some(fault) => writeln!(f, "  fault    {}", Printable(fault)),
            None => Ok(()),
        }
    }
}

fn hint(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    // A failure has been printed with the hint already.
    let devices = report.devices.iter().filter(|d| d.failure.is_none());
    let lines = devices.flat_map(|device| &device.lines);
    match debug_hint(lines.map(|line| &line.place)) {
        Some(hint) => writeln!(f, "offmap: {hint}"),
        None => Ok(()),
    }
}
