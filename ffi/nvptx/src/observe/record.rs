//! What a process has done on a device. The record's size follows the numbers of lines, queues and
//! live blocks, and not the length of the run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use offmap::{FiniReport, Map, Stats};
use offmap_places::Site;
use offmap_protocol::{DeviceReport, Mapped, Operation, Tally, Unwaited, Waits, now_ns};

use super::blocks::{Block, Blocks, Nowait, by_line};
use super::patterns::{Remapping, Serialising, Unchanged};
use super::profile::{Profile, Row};
use super::timeline::{Timeline, Tracks};
use crate::engine::Kernel;

/// A kernel or a copy that is to be timed on the device.
#[derive(Clone, Copy)]
pub struct Span {
    pub track: u32,
    row: Row,
    bytes: u64,
    /// How many of the row's operations it stands for; 0 if only the trace wants it.
    weight: u64,
}

pub struct Record {
    pub profile: Profile,
    pub blocks: Blocks,
    pub waits: Waits,
    /// The rows of each queue's last copy and last kernel.
    last_rows: BTreeMap<u32, [Option<Row>; 2]>,
    pub unchanged: Unchanged,
    remapping: Remapping,
    pub serialising: Serialising,
    tracks: Tracks,
    pub timeline: Option<Timeline>,
}

impl Record {
    pub fn new(profile: Profile, timeline: Option<Timeline>) -> Self {
        Self {
            profile,
            blocks: Blocks::default(),
            waits: Waits::default(),
            last_rows: BTreeMap::new(),
            unchanged: Unchanged::default(),
            remapping: Remapping::default(),
            serialising: Serialising::default(),
            tracks: Tracks::default(),
            timeline,
        }
    }

    /// Notes that the operation which `row` has just counted goes to a stream, which is OpenACC's
    /// `queue` unless that is 0. Returns a span if it is to be timed there.
    pub fn submit(
        &mut self,
        row: Row,
        (stream, queue): (&str, u32),
        kernel: Option<&Kernel>,
        bytes: u64,
    ) -> Option<Span> {
        if queue != 0 {
            self.waits.submit(queue, kernel.map(|kernel| &kernel.label));
            self.last_rows.entry(queue).or_default()[usize::from(kernel.is_some())] = Some(row);
        }
        if queue == 0 || self.profile.operation(row) != Operation::Download {
            for download in self.serialising.next(queue) {
                self.profile.counts(download).tally.serialising += 1;
            }
        }
        let weight = match (kernel, queue, &self.timeline) {
            // The call of a synchronous copy lasts as long as the copy.
            (None, 0, _) => 0,
            (.., Some(_)) => 1,
            (.., None) => self.profile.sample_weight(row),
        };
        (weight > 0 || self.timeline.is_some()).then(|| {
            let (track, is_new) = self.tracks.of(stream);
            if let (Some(timeline), true) = (&self.timeline, is_new) {
                timeline.name_track(track, stream);
            }
            Span {
                track,
                row,
                bytes,
                weight,
            }
        })
    }

    /// `span` ran on the device during `time`.
    pub fn timed(&mut self, span: Span, time: Range<u64>) {
        if span.weight > 0 {
            let ns = time.end.saturating_sub(time.start);
            self.profile.counts(span.row).add_sample(ns, span.weight);
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.work(&self.profile, span.row, span.track, span.bytes, time);
        }
    }

    pub fn wait(&mut self, queue: u32) {
        self.waits.wait(queue);
        drop(self.serialising.next(0));
    }

    pub fn alloc(&mut self, map: Map, site: Site, is_libgomps: bool) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let mut block = Block {
            size: map.size,
            id: NEXT_ID.fetch_add(1, Relaxed),
            call: site,
            is_libgomps,
            map: Tally::one(map.size),
            ..Block::default()
        };
        block.map.remapped = self.remapping.map(site, map.size).into();
        let row = self.profile.row(site, Operation::Map, Site::UNKNOWN);
        self.profile.counts(row).tally.add(block.map);
        if let Some(timeline) = &mut self.timeline {
            timeline.begin_block(block.id, site, map.address, map.size);
        }
        self.blocks.0.insert(map.address, block);
    }

    /// Forgets the block that was allocated last, if the call at `site` allocated it.
    pub fn forget_newest_block(&mut self, site: Site) {
        let newest = self.blocks.0.iter().max_by_key(|(_, block)| block.id);
        if let Some((&address, _)) = newest.filter(|(_, block)| block.call == site) {
            self.free(address);
        }
    }

    pub fn free(&mut self, address: u64) {
        if let Some(block) = self.blocks.0.remove(&address) {
            self.remapping.free(block.call, block.size);
            (self.timeline.iter()).for_each(|timeline| timeline.end_block(block.id, &[]));
        }
    }

    /// A `nowait` region has started with its arguments at `variables`. libgomp mapped its data
    /// from whichever call ran its task, so the counts for that move to the region's own line.
    pub fn nowait(&mut self, variables: u64, nowait: Nowait) {
        let Some(block) = self.blocks.holding(variables) else {
            return;
        };
        let mut move_tally = |tally, operation, mapped_at: fn(Site) -> Site| {
            let sites = [block.call, nowait.site];
            let [from, to] = sites.map(|site| self.profile.row(site, operation, mapped_at(site)));
            self.profile.counters.move_tally(tally, from, to);
        };
        move_tally(block.map, Operation::Map, |_| Site::UNKNOWN);
        move_tally(block.uploads, Operation::Upload, |site| site);
        block.nowait = Some(nowait);
    }

    /// Keeps the device's accounts for the case that the process is killed, and for the trace.
    pub fn sample(&mut self, stats: &Stats) {
        let totals = self.profile.counters.totals();
        (totals.allocations, totals.cache_hits) = (stats.allocations, stats.cache_hits);
        totals.peak_live_bytes = stats.peak_live_bytes;
        totals.peak_reserved_bytes = stats.peak_reserved_bytes;
        totals.spilled_maps = stats.spilled_maps;
        totals.peak_spilled_bytes = stats.peak_spilled_bytes;
        totals.peak_staging_bytes = stats.peak_staging_bytes;
        (self.timeline.iter_mut()).for_each(|timeline| timeline.sample(stats));
    }

    /// Brings the report of a device that has ended up to date. Unless fini was clean, frees may
    /// have been dropped with their callbacks, so nothing is called a leak.
    pub fn add_to(
        &mut self,
        device: &mut DeviceReport,
        stats: &Stats,
        fini: &FiniReport,
        is_clean: bool,
    ) {
        let mut blocks: Vec<_> = std::mem::take(&mut self.blocks.0).into_values().collect();
        blocks.sort_unstable_by_key(|block| block.id);
        if let Some(timeline) = &self.timeline {
            (blocks.iter()).for_each(|block| timeline.end_block(block.id, &[("never_freed", 1)]));
        }
        let waits = std::mem::take(&mut self.waits);
        // A program that libgomp has ended had no chance to wait or to free.
        if !device.was_aborted() {
            device.unwaited.extend(waits.unwaited().map(|mut work| {
                let row = self.last_rows[&work.queue][usize::from(work.kernel.is_some())];
                work.place = row
                    .map(|row| self.profile.site(row).place())
                    .unwrap_or_default();
                work
            }));
            device.unwaited.extend(unwaited_regions(&blocks));
        }
        if is_clean && !device.was_aborted() {
            let unfreed = blocks
                .iter()
                .filter(|b| b.nowait.is_none() && !b.is_libgomps);
            device.unfreed.add(unfreed.clone().map(|block| block.size));
            let earlier = std::mem::take(&mut device.unfreed.lines).into_iter();
            device.unfreed.lines = Mapped::merge(earlier.chain(by_line(unfreed)));
        }
        device.add_life(stats, fini);
        let counters = &mut self.profile.counters;
        (counters.totals().allocations, counters.totals().cache_hits) = (0, 0);
        counters.totals().spilled_maps = 0;
        counters.fill(device, now_ns(), &offmap_places::resolve);
    }
}

/// The `nowait` regions of `blocks`, which are in order of allocation, by queue.
fn unwaited_regions(blocks: &[Block]) -> impl Iterator<Item = Unwaited> {
    let mut queues = BTreeMap::<u32, Unwaited>::new();
    let untouched = blocks.iter().filter(|block| !block.was_downloaded);
    for nowait in untouched.filter_map(|block| block.nowait.as_ref()) {
        let entry = queues.entry(nowait.queue).or_default();
        (entry.queue, entry.openmp) = (nowait.queue, true);
        entry.kernel = Some(nowait.kernel.to_string());
        entry.place = nowait.site.place();
        entry.operations += 1;
    }
    queues.into_values()
}
