//! What `--check` found, in words.

use std::fmt::{self, Display, Formatter};

use crate::failure_text::mapped_lines;
use crate::names::{Printable, queue_letters};
use crate::report::{DeviceReport, Report};
use crate::units::{Bytes, count};

pub(crate) const UNFINISHED: &str =
    "the process was killed, skipped its exit handlers or is still running";

/// One line for each of the device's findings.
pub(crate) fn lines(device: &DeviceReport) -> Vec<String> {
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
        let (model, queue) = (
            if work.openmp { "OpenMP " } else { "" },
            queue_letters(work.queue),
        );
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
        lines.extend(mapped_lines(&unfreed.lines));
    }
    lines
}

/// What `--check` prints: one line for each finding, and nothing for a correct program.
pub struct Findings<'a>(pub &'a Report);

impl Display for Findings<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for device in &self.0.devices {
            let (process, index) = (&device.process, device.index);
            for line in lines(device) {
                writeln!(f, "offmap: check: {process}, device {index}: {line}")?;
            }
        }
        Ok(())
    }
}
