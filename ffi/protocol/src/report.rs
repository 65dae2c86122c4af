//! The report, as `docs/formats.md` describes it.
//!
//! Stored reports must open in every later release: add fields, and never rename or remove one.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::place::Place;
use crate::profile::{Failure, Line, Mapped, Time, add_fields, merge};

/// The version of the format that this release writes.
pub const REPORT_VERSION: u32 = 1;

/// What one or more processes did on their devices.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The version of the format.
    pub version: u32,
    /// One entry for each device that each process started.
    pub devices: Vec<DeviceReport>,
}

impl Default for Report {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Report {
    /// A report of the current version.
    pub fn new(devices: Vec<DeviceReport>) -> Self {
        let version = REPORT_VERSION;
        Self { version, devices }
    }

    /// Whether `--check` has found a race, an overrun or an unmapped pointer.
    pub fn has_findings(&self) -> bool {
        self.devices.iter().any(|d| !d.findings.is_empty())
    }

    /// Whether a block was never freed.
    pub fn has_leaks(&self) -> bool {
        self.devices.iter().any(|d| d.unfreed.blocks > 0)
    }

    /// Whether there is work that was never waited for.
    pub fn has_unwaited_work(&self) -> bool {
        self.devices.iter().any(|d| !d.unwaited.is_empty())
    }
}

/// What one process did on one device, over all the device's lives.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceReport {
    /// `cuda`, `host` or `layer`.
    pub backend: String,
    /// The device's number within its plugin.
    pub index: u32,
    /// The device's product name.
    pub name: String,
    /// The process that used it. [`Reporter`](crate::Reporter) fills this in.
    pub process: Process,
    /// The process had not finalised the device when this was written, so counts may be short.
    pub incomplete: bool,
    /// Kernels launched.
    pub launches: u64,
    /// The same by kernel, the most device time first.
    pub kernels: Vec<Kernel>,
    /// Bytes copied from the host.
    pub uploaded_bytes: u64,
    /// Bytes copied to the host.
    pub downloaded_bytes: u64,
    /// Bytes copied within the device.
    pub copied_bytes: u64,
    /// Blocks allocated.
    pub allocations: u64,
    /// Allocations that needed no call to the driver.
    pub cache_hits: u64,
    /// The most bytes in live blocks at one time.
    pub peak_live_bytes: u64,
    /// The most bytes held from the driver at one time.
    pub peak_reserved_bytes: u64,
    /// Blocks that were placed in host memory because the device or its limit was full.
    pub spilled_maps: u64,
    /// The most bytes in such blocks at one time.
    pub peak_spilled_bytes: u64,
    /// The most pinned host memory that was held for copies at one time.
    pub peak_staging_bytes: u64,
    /// What became of the maps that were active at fini.
    pub fini: Fini,
    /// The message of the device's first fault.
    pub fault: Option<String>,
    /// The races, overruns and unmapped pointers that `--check` found.
    pub findings: Vec<Finding>,
    /// Queues whose last work the program never waited for.
    pub unwaited: Vec<Unwaited>,
    /// Blocks that the program never freed.
    pub unfreed: Unfreed,
    /// Where the wall time went; all zeros if that was not recorded.
    pub time: Time,
    /// What each line of the program did, the most time first.
    pub lines: Vec<Line>,
    /// The directive that libgomp ended the program for, or the first that ran out of memory.
    pub failure: Option<Failure>,
    /// The directive that an `incomplete` process was in when it was stopped.
    pub stopped_in: Option<Place>,
}

impl DeviceReport {
    /// Adds the accounts and the fini of one life of the device.
    pub fn add_life(&mut self, stats: &offmap::Stats, fini: &offmap::FiniReport) {
        self.uploaded_bytes = self.uploaded_bytes.saturating_add(stats.uploaded_bytes);
        self.downloaded_bytes = self.downloaded_bytes.saturating_add(stats.downloaded_bytes);
        self.allocations += stats.allocations;
        self.cache_hits += stats.cache_hits;
        self.peak_live_bytes = self.peak_live_bytes.max(stats.peak_live_bytes);
        self.peak_reserved_bytes = self.peak_reserved_bytes.max(stats.peak_reserved_bytes);
        self.spilled_maps += stats.spilled_maps;
        self.peak_spilled_bytes = self.peak_spilled_bytes.max(stats.peak_spilled_bytes);
        self.peak_staging_bytes = self.peak_staging_bytes.max(stats.peak_staging_bytes);
        self.fini.active += fini.active;
        self.fini.drained += fini.drained;
        self.fini.abandoned += fini.abandoned;
        self.fini.abandoned_bytes += fini.abandoned_bytes;
        if self.fault.is_none() {
            self.fault = fini.error.as_ref().map(ToString::to_string);
        }
    }

    /// Adds to `launches`, and merges into `kernels` by symbol and place.
    pub fn add_kernels(&mut self, kernels: &[Kernel]) {
        for kernel in kernels {
            add_fields!(self, kernel; launches);
        }
        self.merge_kernels(kernels.iter().cloned());
    }

    fn merge_kernels(&mut self, more: impl Iterator<Item = Kernel>) {
        let add = |sum: &mut Kernel, kernel: &Kernel| {
            add_fields!(sum, kernel; launches, timed_launches, device_time_ns, estimated_time_ns);
        };
        // A kernel has several call sites if its function was inlined, but one line in one file.
        let key = |Kernel { symbol, place, .. }: &Kernel| {
            (
                symbol.clone(),
                Place {
                    offset: 0,
                    function: String::new(),
                    ..place.clone()
                },
            )
        };
        let rank = |kernel: &Kernel| (kernel.estimated_time_ns, kernel.launches);
        self.kernels = merge(self.kernels.drain(..).chain(more), key, add, rank);
    }

    /// The counts and times of all `devices` together, with the greatest of their peaks. What went
    /// wrong on each is left out.
    pub fn sum(devices: &[&Self]) -> Self {
        let mut sum = Self::default();
        for device in devices {
            add_fields!(sum, device; launches, uploaded_bytes, downloaded_bytes, copied_bytes);
            add_fields!(sum, device; allocations, cache_hits, spilled_maps);
            add_fields!(sum.fini, device.fini; active, drained, abandoned, abandoned_bytes);
            sum.peak_live_bytes = sum.peak_live_bytes.max(device.peak_live_bytes);
            sum.peak_reserved_bytes = sum.peak_reserved_bytes.max(device.peak_reserved_bytes);
            sum.peak_spilled_bytes = sum.peak_spilled_bytes.max(device.peak_spilled_bytes);
            sum.peak_staging_bytes = sum.peak_staging_bytes.max(device.peak_staging_bytes);
            sum.time.add(&device.time);
        }
        sum.merge_kernels(devices.iter().flat_map(|device| device.kernels.clone()));
        sum.lines = Line::merge(devices.iter().flat_map(|device| device.lines.clone()));
        sum
    }

    /// False for a killed process whose counts were lost.
    pub(crate) fn has_figures(&self) -> bool {
        !self.incomplete || self.time.wall_ns > 0
    }

    /// Whether libgomp ended the program, so that it had no chance to wait or to free.
    pub fn was_aborted(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.fatal)
    }
}

/// The launches of one kernel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// Its name for a person; see [`kernel_name`](crate::kernel_name).
    pub name: String,
    /// Its name in the image.
    pub symbol: String,
    /// Its directive.
    pub place: Place,
    /// Whether it is an OpenMP region whose iterations offmap spread over the lanes.
    pub spread: bool,
    /// For an OpenMP region that ran on one lane of each warp, why, in words that follow "it".
    pub one_lane: Option<String>,
    /// Times launched.
    pub launches: u64,
    /// The launches that `device_time_ns` covers.
    pub timed_launches: u64,
    /// Their time on the device.
    pub device_time_ns: u64,
    /// The time of all launches, estimated from those. It is exact if all were timed.
    pub estimated_time_ns: u64,
}

/// Counts of maps at fini. `active` is `drained + abandoned`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fini {
    /// Maps with a use that had not completed when fini began.
    pub active: u64,
    /// Those whose work then completed.
    pub drained: u64,
    /// Those given up, and never freed.
    pub abandoned: u64,
    /// The size of the abandoned maps.
    pub abandoned_bytes: u64,
}

/// The work on one queue that nothing waited for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unwaited {
    /// The queue, counted from 1 in order of first use.
    pub queue: u32,
    /// It is one of the queues of `target nowait` regions, which are counted apart from OpenACC's.
    pub openmp: bool,
    /// The name of the last such kernel; `None` if there were only copies.
    pub kernel: Option<String>,
    /// The directive of that kernel, or else of the last copy.
    pub place: Place,
    /// How many kernels and copies.
    pub operations: u64,
}

/// Blocks still allocated at fini.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unfreed {
    /// How many.
    pub blocks: u64,
    /// Their total size.
    pub bytes: u64,
    /// The sizes of the largest, in descending order.
    pub largest: Vec<u64>,
    /// The same blocks by the line that mapped them, the most bytes first.
    pub lines: Vec<Mapped>,
}

impl Unfreed {
    /// Counts blocks of these sizes, and keeps the 16 largest in the list.
    pub fn add(&mut self, sizes: impl IntoIterator<Item = u64>) {
        for size in sizes {
            self.blocks += 1;
            self.bytes += size;
            self.largest.push(size);
        }
        self.largest.sort_unstable_by_key(|size| Reverse(*size));
        self.largest.truncate(16);
    }
}

/// Which process a report or a trace is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its rank, under an MPI launcher or Slurm.
    pub rank: Option<u32>,
    /// The machine's name.
    pub host: String,
    /// The process id.
    pub pid: u32,
    /// The file name of its executable.
    pub program: String,
}

impl Process {
    /// What messages call this process's device `index`, such as `device 0 of rank 3`.
    pub fn device_name(&self, index: usize) -> String {
        match self.rank {
            Some(rank) => format!("device {index} of rank {rank}"),
            None => format!("device {index}"),
        }
    }

    /// The calling process.
    pub fn current() -> Self {
        const RANKS: [&str; 5] = [
            "OMPI_COMM_WORLD_RANK",
            "MV2_COMM_WORLD_RANK",
            "PMI_RANK",
            "PMIX_RANK",
            "SLURM_PROCID",
        ];
        let number = |name: &&str| std::env::var(name).ok()?.parse().ok();
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let program = std::env::current_exe().unwrap_or_default();
        Self {
            rank: RANKS.iter().find_map(number),
            host: host.trim().to_owned(),
            pid: std::process::id(),
            program: (program.file_name().unwrap_or_default().to_string_lossy()).into_owned(),
        }
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let program = crate::names::Printable(&self.program);
        match self.rank {
            Some(rank) => write!(f, "{program} (rank {rank}, pid {})", self.pid),
            None => write!(f, "{program} (pid {})", self.pid),
        }
    }
}
