//! Writes a device's part of the trace.

use std::ops::Range;

use offmap::Stats;
use offmap_places::Site;
use offmap_protocol::{Operation, Trace, now_ns};
use rustc_hash::FxHashMap;

use super::profile::{Profile, Row};
use crate::sys::lock::Mutex;

/// Each device numbers its tracks in a range of its own, which keeps them together in a viewer.
const TRACKS_PER_DEVICE: u32 = 1 << 16;
/// The tracks of the program's threads come after those of all devices.
const FIRST_HOST_TRACK: u32 = 1 << 30;

/// Numbers the streams of a device from 1, in order of first use.
#[derive(Default)]
pub struct Tracks(FxHashMap<String, u32>);

impl Tracks {
    /// The stream's number, and whether it is new.
    pub fn of(&mut self, stream: &str) -> (u32, bool) {
        if let Some(&track) = self.0.get(stream) {
            return (track, false);
        }
        let track = self.0.len() as u32 + 1;
        self.0.insert(stream.into(), track);
        (track, true)
    }
}

pub struct Timeline {
    trace: &'static Mutex<Trace>,
    index: u32,
    maps_name: String,
    counters_name: String,
    /// Each site and each row is put into words once.
    places: FxHashMap<Site, String>,
    names: FxHashMap<Row, String>,
    /// Where each track's last slice ends.
    track_ends: FxHashMap<u32, u64>,
    last_sample: [u64; 3],
}

impl Timeline {
    pub fn new(trace: &'static Mutex<Trace>, index: u32) -> Self {
        Self {
            trace,
            index,
            maps_name: format!("device {index} map"),
            counters_name: format!("device {index} bytes"),
            places: FxHashMap::default(),
            names: FxHashMap::default(),
            track_ends: FxHashMap::default(),
            last_sample: [0; 3],
        }
    }

    fn on_device(&self, track: u32) -> u32 {
        self.index * TRACKS_PER_DEVICE + track
    }

    pub fn name_track(&self, track: u32, stream: &str) {
        let name = match self.index {
            0 => stream.into(),
            index => format!("device {index}, {stream}"),
        };
        self.trace.lock().name_track(self.on_device(track), &name);
    }

    /// Adds a kernel or a copy to a stream's track.
    pub fn work(&mut self, profile: &Profile, row: Row, track: u32, bytes: u64, time: Range<u64>) {
        // Rounding, or two threads on one queue, must not make a track's slices overlap.
        let end = self.track_ends.entry(track).or_default();
        let start = time.start.max(*end);
        *end = time.end.max(start);
        let (time, args) = (start..*end, [("bytes", bytes)]);
        let args = &args[..usize::from(profile.operation(row) != Operation::Kernel)];
        self.slice(profile, row, self.on_device(track), time, args);
    }

    /// Adds a call to the track of the calling thread.
    pub fn call(&mut self, profile: &Profile, row: Row, time: Range<u64>) {
        thread_local! {
            static TRACK: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
        }
        if TRACK.get() == 0 {
            // SAFETY: this system call has no preconditions.
            let thread = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
            TRACK.set(FIRST_HOST_TRACK + thread);
            let name = match thread == std::process::id() {
                true => "host".into(),
                false => format!("host thread {thread}"),
            };
            self.trace.lock().name_track(TRACK.get(), &name);
        }
        self.slice(profile, row, TRACK.get(), time, &[]);
    }

    fn slice(
        &mut self,
        profile: &Profile,
        row: Row,
        track: u32,
        time: Range<u64>,
        args: &[(&str, u64)],
    ) {
        let name = self.names.entry(row).or_insert_with(|| profile.name(row));
        let place = in_words(&mut self.places, profile.site(row));
        let category = profile.operation(row).name();
        (self.trace.lock()).slice(track, category, name, time, place, args);
    }

    pub fn begin_block(&mut self, id: u64, site: Site, address: u64, bytes: u64) {
        let args = [("bytes", bytes), ("address", address)];
        let (now, place) = (now_ns(), in_words(&mut self.places, site));
        (self.trace.lock()).begin_life(&self.maps_name, id, now, place, &args);
    }

    pub fn end_block(&self, id: u64, args: &[(&str, u64)]) {
        (self.trace.lock()).end_life(&self.maps_name, id, now_ns(), args);
    }

    pub fn sample(&mut self, stats: &Stats) {
        let sample = [stats.live_bytes, stats.pending_bytes, stats.cached_bytes];
        if std::mem::replace(&mut self.last_sample, sample) != sample {
            let [live, pending, cached] = sample;
            let values = [("live", live), ("pending", pending), ("cached", cached)];
            (self.trace.lock()).counters(&self.counters_name, now_ns(), &values);
        }
    }
}

fn in_words(places: &mut FxHashMap<Site, String>, site: Site) -> &str {
    places.entry(site).or_insert_with(|| match site {
        Site::UNKNOWN => String::new(),
        _ => site.place().to_string(),
    })
}
