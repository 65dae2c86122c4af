//! A failed directive and what was mapped at the time, in words.

use crate::place::Place;
use crate::profile::{Failure, HostRange, Mapped};
use crate::units::{Bytes, count};

/// A longer list of lines ends with the sum of the rest.
const SHOWN: usize = 10;

impl Failure {
    /// What failed, and then the mapped ranges and blocks, indented.
    pub fn lines(&self) -> Vec<String> {
        let place = &self.place;
        let mut lines = vec![match self.wanted_bytes {
            Some(bytes) => format!("no device memory for {} at {place:#}", Bytes(bytes)),
            None => format!("libgomp ended the program at {place:#}"),
        }];
        if let Some(address) = self.address.filter(|_| !self.nearest.is_empty()) {
            lines.push(format!("mapped nearest to {address:#x}:"));
            lines.extend(self.nearest.iter().map(|range| nearby(range, address)));
        }
        let all = total(&self.mapped);
        lines.push(match all.blocks {
            0 => "nothing is mapped".to_owned(),
            _ => format!("{} mapped, by line:", size(&all)),
        });
        lines.extend(mapped_lines(&self.mapped));
        lines
    }

    /// The places that [`Failure::lines`] names.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        let mapped = self.mapped.iter().map(|line| &line.place);
        std::iter::once(&self.place).chain(mapped)
    }
}

fn nearby(range: &HostRange, address: u64) -> String {
    let (start, end) = (range.start, range.start.saturating_add(range.bytes));
    let side = match range.distance(address) {
        0 => "holds it".to_owned(),
        _ if address < start => format!("starts {} after it", Bytes(start - address)),
        gap => format!("ends {} before it", Bytes(gap - 1)),
    };
    let (size, place) = (Bytes(range.bytes), &range.place);
    format!("  [{start:#x}..{end:#x}), {size}, {side}: {place}")
}

fn total(lines: &[Mapped]) -> Mapped {
    let sum = |field: fn(&Mapped) -> u64| lines.iter().map(field).fold(0, u64::saturating_add);
    Mapped {
        blocks: sum(|line| line.blocks),
        bytes: sum(|line| line.bytes),
        ..Mapped::default()
    }
}

fn size(line: &Mapped) -> String {
    let blocks = count(line.blocks, "block", "blocks");
    format!("{} in {blocks}", Bytes(line.bytes))
}

/// An indented line for each line of the program that holds blocks.
pub(crate) fn mapped_lines(mapped: &[Mapped]) -> impl Iterator<Item = String> {
    let (shown, rest) = mapped.split_at(mapped.len().min(SHOWN));
    let others = count(rest.len() as u64, "other line", "other lines");
    let rest = (!rest.is_empty()).then(|| format!("  {} from {others}", size(&total(rest))));
    let line = |line: &Mapped| format!("  {} from {:#}", size(line), line.place);
    shown.iter().map(line).chain(rest)
}
