//! A device's running counts, kept where they survive the process.
//!
//! Long runs are profiled by stopping them, and a killed process writes nothing. So the plugin
//! counts straight into a shared mapping of a file in the command's directory, which needs no
//! signal handler and no system call. The command reads that file if the process leaves no report.
//!
//! The file is a series of chunks, each a series of rows that ends with a zero length. A row is the
//! length of its key, its [`Counts`], and the key in JSON. The format is private to one build.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::names::kernel_name;
use crate::place::{CodeAddress, Place};
use crate::profile::{Line, Operation, Time};
use crate::report::{DeviceReport, Kernel};

/// A multiple of every page size.
const CHUNK_BYTES: usize = 64 << 10;
const WORD: usize = size_of::<u64>();

/// What a row counts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RowKey {
    /// The kind of operation.
    pub operation: Operation,
    /// The program's call.
    pub site: Option<CodeAddress>,
    /// For a copy, the call that mapped the data.
    pub mapped_at: Option<CodeAddress>,
    /// For a kernel, its symbol.
    pub symbol: String,
    /// As in [`Kernel`].
    pub spread: bool,
    /// As in [`Kernel`].
    pub one_lane: Option<String>,
}

/// What operations add to a row. The fields are as in [`Line`].
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
    pub unchanged: u64,
    pub unchanged_bytes: u64,
    pub remapped: u64,
    pub serialising: u64,
}

impl Tally {
    /// One operation on `bytes`.
    pub fn one(bytes: u64) -> Self {
        Self {
            count: 1,
            bytes,
            ..Self::default()
        }
    }

    /// Adds `other` to this.
    pub fn add(&mut self, other: Self) {
        self.combine(other, u64::saturating_add);
    }

    fn combine(&mut self, other: Self, combine: fn(u64, u64) -> u64) {
        let [ours, theirs]: [[u64; 6]; 2] = [*self, other].map(bytemuck::cast);
        *self = bytemuck::cast::<[u64; 6], _>(std::array::from_fn(|i| combine(ours[i], theirs[i])));
    }
}

/// A row's counts and times.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Counts {
    /// The operations so far.
    pub tally: Tally,
    /// The calls that are under way.
    open: u64,
    /// The times at which calls ended less those at which calls began, modulo 2^64.
    clock_sum: u64,
    /// How many operations were timed on the device, and how long they took.
    timed: u64,
    timed_ns: u64,
    /// How many operations those samples stand for, and how long these would have taken.
    covered: u64,
    covered_ns: u64,
}

/// The counts of the device as a whole.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Totals {
    /// When the process started, on the clock of [`now_ns`](crate::now_ns).
    pub started_ns: u64,
    /// When a call last began or ended.
    pub latest_ns: u64,
    /// As in [`DeviceReport`], but since the device was last started.
    pub allocations: u64,
    /// As in [`DeviceReport`], but since the device was last started.
    pub cache_hits: u64,
    /// As in [`DeviceReport`].
    pub peak_live_bytes: u64,
    /// As in [`DeviceReport`].
    pub peak_reserved_bytes: u64,
    /// As in [`DeviceReport`], but since the device was last started.
    pub spilled_maps: u64,
    /// As in [`DeviceReport`].
    pub peak_spilled_bytes: u64,
    /// As in [`DeviceReport`].
    pub peak_staging_bytes: u64,
}

macro_rules! plain_numbers {
    ($($name:ty),+) => {$(
        // SAFETY: each of these has a C layout and holds only `u64`s, so it has no padding and
        // every bit pattern is valid.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}
    )+};
}
plain_numbers!(Tally, Counts, Totals);

impl Counts {
    /// A call begins, or resumes, at `now_ns`.
    pub fn enter(&mut self, now_ns: u64) {
        self.open += 1;
        self.clock_sum = self.clock_sum.wrapping_sub(now_ns);
    }

    /// A call ends, or pauses, at `now_ns`.
    pub fn leave(&mut self, now_ns: u64) {
        self.open -= 1;
        self.clock_sum = self.clock_sum.wrapping_add(now_ns);
    }

    /// An operation that stands for `weight` of them took `ns` on the device.
    pub fn add_sample(&mut self, ns: u64, weight: u64) {
        self.timed += 1;
        self.timed_ns += ns;
        self.covered += weight;
        self.covered_ns += ns * weight;
    }

    fn blocked_ns(&self, end_ns: u64) -> u64 {
        let sum = self.clock_sum.wrapping_add(self.open.wrapping_mul(end_ns));
        // A process that dies between the two stores of `enter` or `leave` leaves a wild sum.
        (sum as i64).max(0) as u64
    }

    fn estimated_ns(&self) -> u64 {
        let total = u128::from(self.covered_ns) * u128::from(self.tally.count);
        (total / u128::from(self.covered.max(1))) as u64
    }
}

/// The counts of one device in one process. Its memory is never freed.
pub struct Counters {
    file: Option<File>,
    /// The chunks so far, and what is left of the last.
    chunks: u64,
    unused: &'static mut [u8],
    totals: &'static mut Totals,
    rows: Vec<(RowKey, &'static mut Counts)>,
}

impl Counters {
    /// Counts in a new file at `path`. If there is none, or it cannot grow, counts in plain memory.
    pub fn new(path: Option<&Path>) -> Self {
        let mut file = path.and_then(|path| File::create_new(path).ok());
        let (totals, unused) = new_chunk(&mut file, 0).split_at_mut(size_of::<Totals>());
        Self {
            file,
            chunks: 1,
            unused,
            totals: bytemuck::from_bytes_mut(totals),
            rows: Vec::new(),
        }
    }

    /// Adds a row of zeros, and returns its number. Rows are numbered from 0.
    pub fn add_row(&mut self, key: RowKey) -> usize {
        let json = serde_json::to_vec(&key).unwrap_or_default();
        let size = WORD + size_of::<Counts>() + json.len().next_multiple_of(WORD);
        let counts = if size > CHUNK_BYTES {
            Box::leak(Box::default())
        } else {
            if size > self.unused.len() {
                self.unused = new_chunk(&mut self.file, self.chunks);
                self.chunks += 1;
            }
            let (row, unused) = std::mem::take(&mut self.unused).split_at_mut(size);
            self.unused = unused;
            let (length, rest) = row.split_at_mut(WORD);
            let (counts, text) = rest.split_at_mut(size_of::<Counts>());
            text[..json.len()].copy_from_slice(&json);
            // The row exists only once its length does, whenever the process dies.
            compiler_fence(Ordering::Release);
            length.copy_from_slice(&(json.len() as u64).to_ne_bytes());
            bytemuck::from_bytes_mut(counts)
        };
        self.rows.push((key, counts));
        self.rows.len() - 1
    }

    /// The counts of a row.
    pub fn row(&mut self, row: usize) -> &mut Counts {
        self.rows[row].1
    }

    /// Moves operations that were counted in the wrong row, with their share of its time.
    pub fn move_tally(&mut self, tally: Tally, from: usize, to: usize) {
        let from = self.row(from);
        let blocked_ns = if from.open == 0 { from.clock_sum } else { 0 };
        let share = blocked_ns / from.tally.count.max(tally.count).max(1) * tally.count;
        from.clock_sum -= share;
        from.tally.combine(tally, u64::saturating_sub);
        let to = self.row(to);
        to.clock_sum = to.clock_sum.wrapping_add(share);
        to.tally.add(tally);
    }

    /// What a row counts.
    pub fn key(&self, row: usize) -> &RowKey {
        &self.rows[row].0
    }

    /// The counts of the device as a whole.
    pub fn totals(&mut self) -> &mut Totals {
        self.totals
    }

    /// Replaces the kernels, lines and times of `device` with those up to `end_ns`.
    pub fn fill(&self, device: &mut DeviceReport, end_ns: u64, resolve: Resolve) {
        let rows = self.rows.iter().map(|(key, counts)| (key, &**counts));
        fill(device, self.totals, rows, end_ns, resolve);
    }
}

/// Finds an address in the source.
pub type Resolve<'a> = &'a dyn Fn(&CodeAddress) -> Place;

/// Zeroed and aligned memory: chunk number `index` of `file`, if that can be had.
fn new_chunk(file: &mut Option<File>, index: u64) -> &'static mut [u8] {
    let offset = index * CHUNK_BYTES as u64;
    let mapped = (file.as_ref()).and_then(|file| map_new(file, offset, CHUNK_BYTES).ok());
    mapped.unwrap_or_else(|| {
        *file = None;
        bytemuck::cast_slice_mut(vec![0u64; CHUNK_BYTES / WORD].leak())
    })
}

/// Extends a file of this process's own by `len` zeros at `offset`, and maps them for good.
pub(crate) fn map_new(file: &File, offset: u64, len: usize) -> io::Result<&'static mut [u8]> {
    // With a hole in the file, a full disk would raise SIGBUS at some later store.
    file.write_all_at(&vec![0; len], offset)?;
    let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
    let (anywhere, offset) = (std::ptr::null_mut(), offset as libc::off_t);
    // SAFETY: the mapping is new and is never unmapped. The file is in a private directory, where
    // nothing else writes to it or shortens it, and a forked child does not use its parent's device.
    unsafe {
        match libc::mmap(anywhere, len, access, libc::MAP_SHARED, fd, offset) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(std::slice::from_raw_parts_mut(start.cast(), len)),
        }
    }
}

/// Completes the report of a process that never finished it, from the `file` that it counted in.
/// `end_ns` is when the process ended, if that is known.
pub(crate) fn recover(
    device: &mut DeviceReport,
    file: &[u8],
    end_ns: Option<u64>,
    resolve: Resolve,
) {
    let Some(totals) = file.get(..size_of::<Totals>()) else {
        return;
    };
    let totals: Totals = bytemuck::pod_read_unaligned(totals);
    let mut rows = Vec::new();
    for (index, chunk) in file.chunks(CHUNK_BYTES).enumerate() {
        let mut rest = &chunk[if index == 0 { size_of::<Totals>() } else { 0 }..];
        rows.extend(std::iter::from_fn(|| next_row(&mut rest)));
    }
    let end_ns = totals.latest_ns.max(end_ns.unwrap_or(0));
    let rows = rows.iter().map(|(key, counts)| (key, counts));
    fill(device, &totals, rows.clone(), end_ns, resolve);

    let bytes = |operation| {
        let rows = rows.clone().filter(|(key, _)| key.operation == operation);
        rows.map(|(_, counts)| counts.tally.bytes).sum()
    };
    device.uploaded_bytes = bytes(Operation::Upload);
    device.downloaded_bytes = bytes(Operation::Download);
    device.allocations += totals.allocations;
    device.cache_hits += totals.cache_hits;
    device.peak_live_bytes = device.peak_live_bytes.max(totals.peak_live_bytes);
    device.peak_reserved_bytes = device.peak_reserved_bytes.max(totals.peak_reserved_bytes);
    device.spilled_maps += totals.spilled_maps;
    device.peak_spilled_bytes = device.peak_spilled_bytes.max(totals.peak_spilled_bytes);
    device.peak_staging_bytes = device.peak_staging_bytes.max(totals.peak_staging_bytes);
    let mut open = rows.filter(|(_, counts)| counts.open > 0);
    device.stopped_in = open.find_map(|(key, _)| key.site.as_ref().map(resolve));
}

fn next_row(rest: &mut &[u8]) -> Option<(RowKey, Counts)> {
    let length = u64::from_ne_bytes(*rest.split_off(..WORD)?.first_chunk()?) as usize;
    let counts = bytemuck::pod_read_unaligned(rest.split_off(..size_of::<Counts>())?);
    let text = rest.split_off(..length.checked_next_multiple_of(WORD)?)?;
    Some((serde_json::from_slice(&text[..length]).ok()?, counts))
}

fn fill<'a>(
    device: &mut DeviceReport,
    totals: &Totals,
    rows: impl Iterator<Item = (&'a RowKey, &'a Counts)>,
    end_ns: u64,
    resolve: Resolve,
) {
    let (mut kernels, mut lines) = (Vec::new(), Vec::new());
    for (key, counts) in rows {
        let place = key.site.as_ref().map(resolve).unwrap_or_default();
        let blocked_ns = counts.blocked_ns(end_ns);
        if key.operation == Operation::Kernel && counts.tally.count > 0 {
            kernels.push(Kernel {
                name: kernel_name(&key.symbol),
                symbol: key.symbol.clone(),
                spread: key.spread,
                one_lane: key.one_lane.clone(),
                place: place.clone(),
                launches: counts.tally.count,
                timed_launches: counts.timed,
                device_time_ns: counts.timed_ns,
                estimated_time_ns: counts.estimated_ns(),
            });
        }
        let is_sampled = key.operation.is_copy() && counts.timed > 0;
        lines.push(Line {
            mapped_at: key
                .mapped_at
                .as_ref()
                .map(resolve)
                .filter(|at| *at != place),
            place,
            operation: key.operation,
            count: counts.tally.count,
            bytes: counts.tally.bytes,
            time_ns: if is_sampled {
                counts.estimated_ns()
            } else {
                blocked_ns
            },
            blocked_ns,
            unchanged: counts.tally.unchanged,
            unchanged_bytes: counts.tally.unchanged_bytes,
            remapped: counts.tally.remapped,
            serialising: counts.tally.serialising,
        });
    }
    (device.launches, device.kernels) = (0, Vec::new());
    device.add_kernels(&kernels);
    device.time = Time::new(end_ns.saturating_sub(totals.started_ns), &lines);
    let within = lines
        .iter()
        .filter(|line| line.operation == Operation::Copy);
    device.copied_bytes = within.map(|line| line.bytes).sum();
    lines.retain(|line| line.count > 0);
    device.lines = Line::merge(lines);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_holds_every_row_and_the_call_that_never_returned() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("counters");
        let mut counters = Counters::new(Some(&path));
        counters.totals().started_ns = 1000;
        let key = |operation, offset| RowKey {
            operation,
            site: Some(CodeAddress {
                object: "program".into(),
                modified: None,
                offset,
                is_region: false,
            }),
            ..RowKey::default()
        };
        for offset in 1..=1000 {
            let row = counters.add_row(key(Operation::Upload, offset));
            counters.row(row).tally.add(Tally::one(offset));
        }
        let wait = counters.add_row(key(Operation::Wait, 7));
        counters.row(wait).enter(1500);
        assert!(counters.chunks > 1);

        let resolve = |address: &CodeAddress| Place {
            line: address.offset as u32,
            ..Place::default()
        };
        let mut device = DeviceReport::default();
        recover(
            &mut device,
            &std::fs::read(path).unwrap(),
            Some(4000),
            &resolve,
        );
        assert_eq!((device.lines.len(), device.uploaded_bytes), (1000, 500_500));
        assert_eq!((device.time.waits_ns, device.time.host_ns), (2500, 500));
        assert_eq!(device.stopped_in.unwrap().line, 7);
    }
}
