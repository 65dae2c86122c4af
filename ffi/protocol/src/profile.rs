//! The parts of a report that say what each line of the program did.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::place::Place;

/// Adds the named fields of one struct to those of another. A stored report may hold any numbers.
macro_rules! add_fields {
    ($sum:expr, $part:expr; $($field:ident),+) => {
        $($sum.$field = $sum.$field.saturating_add($part.$field);)+
    };
}
pub(crate) use add_fields;

/// Merges the items that have the same key, and sorts the results with the greatest `rank` first.
pub(crate) fn merge<T, K: Ord, R: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
    add: impl Fn(&mut T, &T),
    rank: impl Fn(&T) -> R,
) -> Vec<T> {
    let mut merged = BTreeMap::new();
    for item in items {
        let entry = merged.entry(key(&item)).and_modify(|sum| add(sum, &item));
        entry.or_insert(item);
    }
    let mut merged: Vec<_> = merged.into_values().collect();
    merged.sort_by_key(|item| Reverse(rank(item)));
    merged
}

/// What a call of the program's has the device do.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Launches a kernel, and waits for it unless it is asynchronous.
    Kernel,
    /// Copies to the device.
    Upload,
    /// Copies from the device.
    Download,
    /// Copies within the device.
    Copy,
    /// Waits for queues.
    Wait,
    /// Allocates a block.
    Map,
    /// Frees a block.
    Unmap,
    /// Links and loads an image.
    Link,
    /// Starts the device.
    Start,
    /// Something that a later release records.
    #[default]
    #[serde(other)]
    Other,
}

impl Operation {
    /// Its name in reports and traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Copy => "copy",
            Self::Wait => "wait",
            Self::Map => "map",
            Self::Unmap => "unmap",
            Self::Link => "link",
            Self::Start => "start",
            Self::Other => "other",
        }
    }

    /// Whether it moves bytes.
    pub fn is_copy(self) -> bool {
        matches!(self, Self::Upload | Self::Download | Self::Copy)
    }
}

/// The operations of one kind that one line of the program made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    /// The line.
    pub place: Place,
    /// The kind.
    pub operation: Operation,
    /// For copies: the line that mapped the data, if that is one other line.
    pub mapped_at: Option<Place>,
    /// How many operations.
    pub count: u64,
    /// The bytes that they copied or allocated.
    pub bytes: u64,
    /// How long they took. For copies on queues this is estimated from samples.
    pub time_ns: u64,
    /// How long the program spent in their calls.
    pub blocked_ns: u64,
    /// Uploads of the same bytes from the same address as before, estimated from samples.
    pub unchanged: u64,
    /// The size of those uploads.
    pub unchanged_bytes: u64,
    /// Blocks of 1 KiB or more that the line mapped in place of one that it had mapped before.
    pub remapped: u64,
    /// Downloads to pageable memory that held back the work which followed on another queue.
    pub serialising: u64,
}

impl Line {
    /// One entry for each place and kind, the most time first.
    pub fn merge(lines: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let add = |sum: &mut Self, line: &Self| {
            add_fields!(sum, line; count, bytes, time_ns, blocked_ns);
            add_fields!(sum, line; unchanged, unchanged_bytes, remapped, serialising);
            sum.mapped_at
                .take_if(|place| line.mapped_at.as_ref() != Some(place));
        };
        let key = |line: &Self| (line.place.clone(), line.operation);
        merge(lines, key, add, |line| (line.time_ns, line.bytes))
    }
}

/// Where the wall time of a process went. The parts are summed over its threads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Time {
    /// From the start of the process to the end of the device.
    pub wall_ns: u64,
    /// Launching kernels, and running the synchronous ones.
    pub kernels_ns: u64,
    /// Copies that the program stood still for.
    pub copies_ns: u64,
    /// Waiting for earlier work on queues.
    pub waits_ns: u64,
    /// Allocating and freeing.
    pub memory_ns: u64,
    /// Linking and loading images.
    pub linking_ns: u64,
    /// Starting the driver and the device.
    pub start_ns: u64,
    /// The rest, which is the program's own code and libgomp's.
    pub host_ns: u64,
}

impl Time {
    /// Divides `wall_ns` among the operations of `lines` and the host.
    pub fn new(wall_ns: u64, lines: &[Line]) -> Self {
        let mut time = Self {
            wall_ns,
            host_ns: wall_ns,
            ..Self::default()
        };
        for line in lines {
            let part = match line.operation {
                Operation::Kernel => &mut time.kernels_ns,
                Operation::Upload | Operation::Download | Operation::Copy => &mut time.copies_ns,
                Operation::Wait => &mut time.waits_ns,
                Operation::Map | Operation::Unmap => &mut time.memory_ns,
                Operation::Link => &mut time.linking_ns,
                Operation::Start => &mut time.start_ns,
                Operation::Other => continue,
            };
            // A copy that blocks for longer than it takes is waiting for its turn on a queue.
            let own = line.blocked_ns.min(line.time_ns);
            *part += own;
            time.waits_ns += line.blocked_ns - own;
            time.host_ns = time.host_ns.saturating_sub(line.blocked_ns);
        }
        time
    }

    pub(crate) fn add(&mut self, other: &Self) {
        add_fields!(self, other; wall_ns, kernels_ns, copies_ns, waits_ns);
        add_fields!(self, other; memory_ns, linking_ns, start_ns, host_ns);
    }
}

/// The live blocks that one line mapped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mapped {
    /// The line.
    pub place: Place,
    /// How many blocks. The arrays of one directive may share a block.
    pub blocks: u64,
    /// Their total size.
    pub bytes: u64,
}

impl Mapped {
    /// One entry for each place, the most bytes first.
    pub fn merge(lines: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let add = |sum: &mut Self, line: &Self| {
            add_fields!(sum, line; blocks, bytes);
        };
        merge(lines, |line| line.place.clone(), add, |line| line.bytes)
    }
}

/// A directive that libgomp ended the program for, or that the device had no memory for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// The directive.
    pub place: Place,
    /// The size of the block that did not fit, if that is what failed.
    pub wanted_bytes: Option<u64>,
    /// The program was ended. It can survive a failed `acc_malloc` or `omp_target_alloc`.
    pub fatal: bool,
    /// The address in libgomp's message, if it was seen.
    pub address: Option<u64>,
    /// The mapped ranges of host memory that are nearest `address`, the nearest first.
    pub nearest: Vec<HostRange>,
    /// What was mapped: the lines of `nearest`, and then the others with the most bytes first.
    pub mapped: Vec<Mapped>,
}

/// Host memory that is mapped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostRange {
    /// The line that mapped it.
    pub place: Place,
    /// Its first address.
    pub start: u64,
    /// Its size.
    pub bytes: u64,
}

impl HostRange {
    /// How far `address` is from the nearest of its bytes.
    pub fn distance(&self, address: u64) -> u64 {
        let last = self.start.saturating_add(self.bytes.saturating_sub(1));
        address.abs_diff(address.clamp(self.start, last))
    }
}
