//! The report, as `docs/formats.md` describes it.
//!
//! Stored reports must open in every later release: add fields, and never rename or remove one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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

    /// Whether `--check` fails.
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
    /// What became of the maps that were active at fini.
    pub fini: Fini,
    /// The message of the device's first fault.
    pub fault: Option<String>,
    /// Queues whose last work the program never waited for.
    pub unwaited: Vec<Unwaited>,
    /// Blocks that the program never freed.
    pub unfreed: Unfreed,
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
        self.fini.active += fini.active;
        self.fini.drained += fini.drained;
        self.fini.abandoned += fini.abandoned;
        self.fini.abandoned_bytes += fini.abandoned_bytes;
        if self.fault.is_none() {
            self.fault = fini.error.as_ref().map(ToString::to_string);
        }
    }

    /// Adds to `launches`, and merges into `kernels` by symbol.
    pub fn add_kernels(&mut self, kernels: &[Kernel]) {
        self.launches += kernels.iter().map(|kernel| kernel.launches).sum::<u64>();
        let mut merged = BTreeMap::<&str, Kernel>::new();
        for kernel in self.kernels.iter().chain(kernels) {
            let add = |sum: &mut Kernel| {
                sum.launches += kernel.launches;
                sum.timed_launches += kernel.timed_launches;
                sum.device_time_ns += kernel.device_time_ns;
                sum.estimated_time_ns += kernel.estimated_time_ns;
            };
            let entry = merged.entry(&kernel.symbol).and_modify(add);
            entry.or_insert_with(|| kernel.clone());
        }
        self.kernels = merged.into_values().collect();
        (self.kernels).sort_by_key(|kernel| Reverse((kernel.estimated_time_ns, kernel.launches)));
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
