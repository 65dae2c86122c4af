//! What `--check` found, in words.

use std::fmt::{self, Display, Formatter};

use crate::failure_text::mapped_lines;
use crate::finding::Involved;
use crate::names::{Printable, queue_letters};
use crate::place::{Place, debug_hint};
use crate::report::{DeviceReport, Report, Unwaited};
use crate::units::{Bytes, count};

pub(crate) const UNFINISHED: &str =
    "the process was killed, skipped its exit handlers or is still running";

/// The lines for the device's findings. Those that continue a finding are indented.
pub(crate) fn lines(device: &DeviceReport) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in &device.findings {
        let (kind, message) = (Printable(&finding.kind), Printable(&finding.message));
        lines.push(format!("{kind}: {message}"));
        for Involved { role, place } in &finding.places {
            lines.push(format!("  {:<9}  {place:#}", Printable(role).to_string()));
        }
        lines.push(format!("  {:<9}  {}", "to fix", Printable(&finding.advice)));
    }
    if device.incomplete {
        let what = if device.findings.is_empty() {
            "not checked"
        } else {
            "not checked to the end"
        };
        lines.push(format!("{what}: {UNFINISHED}"));
    }
    lines.extend(device.unwaited.iter().map(unwaited));
    let unfreed = &device.unfreed;
    if unfreed.blocks > 0 {
        let mut sizes: Vec<_> = (unfreed.largest.iter().map(|&n| Bytes(n).to_string())).collect();
        if unfreed.blocks > sizes.len() as u64 {
            sizes.push(format!("and more, {} in all", Bytes(unfreed.bytes)));
        }
        let blocks = count(unfreed.blocks, "block", "blocks");
        lines.push(format!("{blocks} never freed: {}", sizes.join(", ")));
        lines.extend(mapped_lines(&unfreed.lines));
    }
    lines
}

fn unwaited(work: &Unwaited) -> String {
    let model = if work.openmp { "OpenMP " } else { "" };
    let queue = queue_letters(work.queue);
    let operations = count(work.operations, "operation", "operations");
    let mut last = match &work.kernel {
        Some(name) => format!("last kernel {}", Printable(name)),
        None => "no kernel".to_owned(),
    };
    if work.place.is_known() {
        let copy = if work.kernel.is_some() {
            ""
        } else {
            ", last copy"
        };
        last += &format!("{copy} at {:#}", work.place);
    }
    format!("{model}queue {queue} was never waited for: {operations}, {last}")
}

/// The places that [`lines`] names.
fn places(device: &DeviceReport) -> impl Iterator<Item = &Place> {
    let involved = device.findings.iter().flat_map(|finding| &finding.places);
    // A statement may be in a system library.
    let involved = involved.filter(|each| each.role != "statement");
    let involved = involved.map(|each| &each.place);
    let unwaited = device.unwaited.iter().map(|work| &work.place);
    (involved.chain(unwaited)).chain(device.unfreed.lines.iter().map(|line| &line.place))
}

/// What `--check` prints, which is nothing for a correct program.
pub struct Findings<'a>(pub &'a Report);

impl Display for Findings<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for device in &self.0.devices {
            let (process, index) = (&device.process, device.index);
            for line in lines(device) {
                match line.starts_with(' ') {
                    true => writeln!(f, "offmap: {line}"),
                    false => writeln!(f, "offmap: check: {process}, device {index}: {line}"),
                }?;
            }
        }
        let hint = debug_hint(self.0.devices.iter().flat_map(places));
        hint.map_or(Ok(()), |hint| writeln!(f, "offmap: {hint}"))
    }
}
