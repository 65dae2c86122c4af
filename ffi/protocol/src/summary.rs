//! The report in words.

use std::fmt::{self, Display, Formatter};

use crate::names::Printable;
use crate::report::{DeviceReport, Report};

/// Shows a size in binary units, such as `1.5 MiB`.
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        let decimals = usize::from(power > 0);
        let number = self.0 as f64 / (1u64 << (10 * power)) as f64;
        write!(f, "{number:.decimals$} {unit}")
    }
}

fn time(ns: u64) -> String {
    match ns as f64 {
        ns if ns < 1e6 => format!("{:.1} us", ns / 1e3),
        ns if ns < 1e9 => format!("{:.1} ms", ns / 1e6),
        ns => format!("{:.2} s", ns / 1e9),
    }
}

fn count(n: u64, one: &str, many: &str) -> String {
    format!("{n} {}", if n == 1 { one } else { many })
}

/// What `--report -` prints: whole lines, a paragraph for each device.
pub struct Summary<'a>(pub &'a Report);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.devices.iter().try_for_each(|d| summarise(f, d))
    }
}

fn summarise(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    let (backend, name) = (Printable(&device.backend), Printable(&device.name));
    let (process, index) = (&device.process, device.index);
    writeln!(f, "offmap: {process} on {backend} device {index}, {name}")?;
    if device.incomplete {
        return writeln!(f, "  no figures: {UNFINISHED}");
    }
    kernels(f, device)?;

    let (up, down) = (Bytes(device.uploaded_bytes), Bytes(device.downloaded_bytes));
    write!(f, "  moved    {up} to the device, {down} back")?;
    if device.copied_bytes > 0 {
        write!(f, ", {} within it", Bytes(device.copied_bytes))?;
    }
    writeln!(
        f,
        "\n  memory   peak {} live, {} reserved; {}, {}",
        Bytes(device.peak_live_bytes),
        Bytes(device.peak_reserved_bytes),
        count(device.allocations, "allocation", "allocations"),
        count(device.cache_hits, "cache hit", "cache hits"),
    )?;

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
    writeln!(f)?;
    for line in findings(device) {
        writeln!(f, "           {line}")?;
    }
    match &device.fault {
        Some(fault) => writeln!(f, "  fault    {}", Printable(fault)),
        None => Ok(()),
    }
}

fn kernels(f: &mut Formatter<'_>, device: &DeviceReport) -> fmt::Result {
    const SHOWN: usize = 10;
    let launches = |n| count(n, "launch", "launches");
    writeln!(f, "  kernels  {}", launches(device.launches))?;
    if !device.kernels.is_empty() {
        writeln!(f, "    launches       time  kernel")?;
    }
    for kernel in device.kernels.iter().take(SHOWN) {
        let time = match kernel.timed_launches {
            0 => "-".to_owned(),
            timed if timed < kernel.launches => format!("~{}", time(kernel.estimated_time_ns)),
            _ => time(kernel.device_time_ns),
        };
        let name = Printable(&kernel.name);
        write!(f, "  {:>10}  {time:>9}  {name}", kernel.launches)?;
        if (1..kernel.launches).contains(&kernel.timed_launches) {
            write!(f, " (estimated from {} timed)", kernel.timed_launches)?;
        }
        writeln!(f)?;
    }
    match device.kernels.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        more => writeln!(
            f,
            "           and {more} more; --report FILE lists them all"
        ),
    }
}

const UNFINISHED: &str = "the process was killed, skipped its exit handlers or is still running";

fn findings(device: &DeviceReport) -> Vec<String> {
    let mut lines = Vec::new();
    if device.incomplete {
        lines.push(format!("not checked: {UNFINISHED}"));
    }
    for work in &device.unwaited {
        let operations = count(work.operations, "operation", "operations");
        let kernel = match &work.kernel {
            Some(name) => format!("last kernel {}", Printable(name)),
            None => "no kernel".to_owned(),
        };
        let (model, queue) = (if work.openmp { "OpenMP " } else { "" }, work.queue);
        lines.push(format!(
            "{model}queue {queue} was never waited for: {operations}, {kernel}"
        ));
    }
    let unfreed = &device.unfreed;
    if unfreed.blocks > 0 {
        let mut sizes: Vec<_> = (unfreed.largest.iter().map(|&n| Bytes(n).to_string())).collect();
        if unfreed.blocks > sizes.len() as u64 {
            sizes.push(format!("and more, {} in all", Bytes(unfreed.bytes)));
        }
        let blocks = count(unfreed.blocks, "block", "blocks");
        lines.push(format!("{blocks} never freed: {}", sizes.join(", ")));
    }
    lines
}

/// What `--check` prints: one line for each finding, and nothing for a correct program.
pub struct Findings<'a>(pub &'a Report);

impl Display for Findings<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for device in &self.0.devices {
            let (process, index) = (&device.process, device.index);
            for line in findings(device) {
                writeln!(f, "offmap: check: {process}, device {index}: {line}")?;
            }
        }
        Ok(())
    }
}
