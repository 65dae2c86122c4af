//! What a device has done since it started. The record's size follows the numbers of kernels, queues
//! and live blocks, and not the length of the run.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use offmap::{FiniReport, Map, MapId, Stats};
use offmap_protocol::{DeviceReport, Trace, Unwaited, Waits, now_ns};

use crate::engine::Kernel;
use crate::sys::lock::Mutex;

/// Each device numbers its tracks in a range of its own, which keeps them together in a viewer.
const TRACKS_PER_DEVICE: u32 = 1 << 16;
/// The tracks of OpenMP's queues come after those of OpenACC's.
const FIRST_OPENMP_TRACK: u32 = TRACKS_PER_DEVICE / 2;

/// Timing costs a launch several microseconds. So without a trace, only a kernel's first launches
/// are all timed, and then one in each stride. A prime stride keeps out of step with loops.
const ALWAYS_TIMED: u64 = 16;
const STRIDE: u64 = 31;

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
    Within,
}

/// A kernel or a copy that is to be timed.
#[derive(Clone, Copy)]
pub struct Span {
    pub track: u32,
    work: Work,
}

#[derive(Clone, Copy)]
enum Work {
    /// Its place in `Record::kernels`, and how many launches it stands for.
    Kernel(usize, u64),
    Copy(Direction, u64),
}

struct Block {
    size: u64,
    /// Its id in the trace.
    id: u64,
    /// The queue and the kernel of the `nowait` region whose arguments it holds. libgomp frees it
    /// only when the program waits for that region.
    nowait: Option<(u32, Arc<str>)>,
}

pub struct Record {
    pub waits: Waits,
    index: u32,
    /// Each with the number of launches that its `estimated_time_ns` covers so far.
    kernels: Vec<(offmap_protocol::Kernel, u64)>,
    kernel_places: HashMap<CString, usize>,
    copied_bytes: u64,
    blocks: HashMap<MapId, Block>,
    trace: Option<&'static Mutex<Trace>>,
    /// The names of the device's maps and counters in the trace.
    maps_name: String,
    counters_name: String,
    /// Each stream's track, by the stream's name.
    tracks: HashMap<String, u32>,
    /// Where each track's last slice ends.
    track_ends: HashMap<u32, u64>,
    last_sample: [u64; 3],
}

impl Record {
    pub fn new(index: usize, trace: Option<&'static Mutex<Trace>>) -> Self {
        Self {
            waits: Waits::default(),
            index: index as u32,
            kernels: Vec::new(),
            kernel_places: HashMap::new(),
            copied_bytes: 0,
            blocks: HashMap::new(),
            trace,
            maps_name: format!("device {index} map"),
            counters_name: format!("device {index} bytes"),
            tracks: HashMap::new(),
            track_ends: HashMap::new(),
            last_sample: [0; 3],
        }
    }

    /// Counts a launch. `None` means that it is not to be timed.
    pub fn launch(&mut self, stream: &str, queue: u32, kernel: &Kernel) -> Option<Span> {
        let place = self.kernel_places.get(&kernel.symbol).copied();
        let place = place.unwrap_or_else(|| {
            (self.kernel_places).insert(kernel.symbol.clone(), self.kernels.len());
            let entry = offmap_protocol::Kernel {
                name: kernel.label.to_string(),
                symbol: kernel.symbol.to_string_lossy().into(),
                ..Default::default()
            };
            self.kernels.push((entry, 0));
            self.kernels.len() - 1
        });
        let launches = &mut self.kernels[place].0.launches;
        *launches += 1;
        let weight = match launches.saturating_sub(ALWAYS_TIMED) {
            later if later == 0 || self.trace.is_some() => 1,
            later if later.is_multiple_of(STRIDE) => STRIDE,
            _ => 0,
        };
        let work = Work::Kernel(place, weight);
        let span = self.submit(stream, queue, Some(&kernel.label), work);
        (weight > 0).then_some(span)
    }

    pub fn copy(&mut self, stream: &str, queue: u32, direction: Direction, bytes: u64) -> Span {
        // The device counts the other two directions itself.
        if direction == Direction::Within {
            self.copied_bytes += bytes;
        }
        self.submit(stream, queue, None, Work::Copy(direction, bytes))
    }

    fn submit(&mut self, stream: &str, queue: u32, kernel: Option<&Arc<str>>, work: Work) -> Span {
        if queue != 0 {
            self.waits.submit(queue, kernel);
        }
        let track = self.tracks.get(stream).copied();
        let track = track.unwrap_or_else(|| self.add_track(stream));
        Span { track, work }
    }

    /// A stream's name ends in its number, if it has one. So a stream keeps its track when
    /// the device is started again.
    fn add_track(&mut self, stream: &str) -> u32 {
        let number = stream.rsplit(' ').next().and_then(|last| last.parse().ok());
        let first = match stream.starts_with("OpenMP") {
            true => FIRST_OPENMP_TRACK,
            false => 1,
        };
        let track = self.index * TRACKS_PER_DEVICE + first + number.unwrap_or(0);
        self.tracks.insert(stream.into(), track);
        if let Some(trace) = self.trace {
            match self.index {
                0 => trace.lock().name_track(track, stream),
                index => trace
                    .lock()
                    .name_track(track, &format!("device {index}, {stream}")),
            }
        }
        track
    }

    /// `span` ran on the device during `time`.
    pub fn timed(&mut self, span: Span, time: Range<u64>) {
        if let Work::Kernel(place, weight) = span.work {
            let (kernel, covered) = &mut self.kernels[place];
            let ns = time.end.saturating_sub(time.start);
            kernel.timed_launches += 1;
            kernel.device_time_ns += ns;
            kernel.estimated_time_ns += ns * weight;
            *covered += weight;
        }
        let Some(trace) = self.trace else { return };
        // Rounding, or two threads on one queue, must not make a track's slices overlap.
        let end = self.track_ends.entry(span.track).or_default();
        let start = time.start.max(*end);
        *end = time.end.max(start);
        let (mut trace, time) = (trace.lock(), start..*end);
        match span.work {
            Work::Kernel(place, _) => {
                trace.slice(span.track, "kernel", &self.kernels[place].0.name, time, &[]);
            }
            Work::Copy(direction, bytes) => {
                let name = match direction {
                    Direction::Upload => "upload",
                    Direction::Download => "download",
                    Direction::Within => "copy",
                };
                trace.slice(span.track, name, name, time, &[("bytes", bytes)]);
            }
        }
    }

    pub fn alloc(&mut self, map: Map) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (size, id, nowait) = (map.size, NEXT_ID.fetch_add(1, Relaxed), None);
        self.blocks.insert(map.id, Block { size, id, nowait });
        if let Some(trace) = self.trace {
            let args = [("bytes", size), ("address", map.address)];
            trace
                .lock()
                .begin_life(&self.maps_name, id, now_ns(), &args);
        }
    }

    pub fn free(&mut self, map: Map) {
        if let (Some(block), Some(trace)) = (self.blocks.remove(&map.id), self.trace) {
            trace
                .lock()
                .end_life(&self.maps_name, block.id, now_ns(), &[]);
        }
    }

    pub fn nowait(&mut self, arguments: Map, queue: u32, kernel: &Kernel) {
        if let Some(block) = self.blocks.get_mut(&arguments.id) {
            block.nowait = Some((queue, kernel.label.clone()));
        }
    }

    pub fn sample(&mut self, stats: &Stats) {
        let sample = [stats.live_bytes, stats.pending_bytes, stats.cached_bytes];
        if let Some(trace) = self.trace
            && std::mem::replace(&mut self.last_sample, sample) != sample
        {
            let [live, pending, cached] = sample;
            let values = [("live", live), ("pending", pending), ("cached", cached)];
            trace
                .lock()
                .counters(&self.counters_name, now_ns(), &values);
        }
    }

    /// Adds the record of a device that has ended to its report. Unless fini was clean, frees may
    /// still be queued, so no block is reported as never freed.
    pub fn add_to(
        &mut self,
        device: &mut DeviceReport,
        stats: &Stats,
        fini: &FiniReport,
        is_clean: bool,
    ) {
        let mut blocks: Vec<_> = self.blocks.drain().map(|(_, block)| block).collect();
        blocks.sort_unstable_by_key(|block| block.id);
        if let Some(trace) = self.trace {
            let (mut trace, now) = (trace.lock(), now_ns());
            for block in &blocks {
                trace.end_life(&self.maps_name, block.id, now, &[("never_freed", 1)]);
            }
        }
        device.unwaited.extend(self.waits.unwaited());
        device.unwaited.extend(unwaited_regions(&blocks));
        if is_clean {
            let unfreed = blocks.iter().filter(|block| block.nowait.is_none());
            device.unfreed.add(unfreed.map(|block| block.size));
        }

        let extrapolate = |(kernel, covered): &(offmap_protocol::Kernel, u64)| {
            let total = u128::from(kernel.estimated_time_ns) * u128::from(kernel.launches);
            offmap_protocol::Kernel {
                estimated_time_ns: (total / u128::from(*covered).max(1)) as u64,
                ..kernel.clone()
            }
        };
        device.add_kernels(&self.kernels.iter().map(extrapolate).collect::<Vec<_>>());
        device.copied_bytes += self.copied_bytes;
        device.add_life(stats, fini);
    }
}

/// The `nowait` regions of `blocks`, which are in order of allocation, by queue.
fn unwaited_regions(blocks: &[Block]) -> impl Iterator<Item = Unwaited> {
    let mut queues = BTreeMap::<u32, Unwaited>::new();
    for (queue, kernel) in blocks.iter().filter_map(|block| block.nowait.as_ref()) {
        let entry = queues.entry(*queue).or_default();
        (entry.queue, entry.openmp) = (*queue, true);
        entry.kernel = Some(kernel.to_string());
        entry.operations += 1;
    }
    queues.into_values()
}
