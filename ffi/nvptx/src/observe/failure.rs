//! Says which line failed and what was mapped, when libgomp ends the program or memory runs out.

use std::ops::Range;
use std::sync::Once;

use offmap_places::Site;
use offmap_protocol::{Failure, HostRange, debug_hint};

use super::blocks::by_line;
use super::watch::Watch;
use crate::error::warn;
use crate::gomp::{self, message};

/// How many of the nearest ranges are listed.
const NEAREST: usize = 3;
/// A range that is further off than this, as the stack is from the heap, tells the reader nothing.
const MAX_DISTANCE: u64 = 4 << 30;

/// All that is said when no sites are taken.
pub fn suggest_check() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        warn("to see the line that failed and what is mapped, use offmap run --check")
    });
}

/// The directive at `site` could not have a block of `bytes`. A program that carries on may run out
/// again and again, so only the first time is printed.
pub fn out_of_memory(watch: &Watch, site: Site, bytes: u64) {
    let mut failure = describe(watch, site);
    failure.wanted_bytes = Some(bytes);
    let mut is_first = false;
    watch.session.update(watch.index, |device| {
        is_first = device.failure.is_none();
        device.failure.get_or_insert_with(|| failure.clone());
    });
    if is_first {
        print(&failure);
    }
}

/// libgomp is ending the program for the directive at `site`. It must hold none of its locks.
pub fn fatal(watch: &Watch, site: Site, is_printed: bool) {
    let message = message::last();
    // libgomp allocates room for an array before it finds that the array had to be present.
    if message
        .as_ref()
        .is_some_and(|message| message.is_not_present)
    {
        watch.record.lock().forget_newest_block(site);
    }
    let mut failure = describe(watch, site);
    failure.fatal = true;
    if let Some(message) = message {
        failure.address = message.addresses.first().copied();
        failure.nearest = nearest(watch, &message);
        let rank = |place: &_| {
            failure
                .nearest
                .iter()
                .position(|range| range.place == *place)
        };
        (failure.mapped).sort_by_key(|line| rank(&line.place).unwrap_or(NEAREST));
    }
    watch.session.update(watch.index, |device| {
        let earlier = device
            .failure
            .take()
            .filter(|earlier| earlier.place == failure.place);
        failure.wanted_bytes = earlier.and_then(|earlier| earlier.wanted_bytes);
        device.failure = Some(failure.clone());
    });
    // If it ends the program for lack of memory, that has been printed.
    if is_printed && failure.wanted_bytes.is_none() {
        print(&failure);
    }
}

fn describe(watch: &Watch, site: Site) -> Failure {
    Failure {
        place: site.place(),
        mapped: by_line(watch.record.lock().blocks.0.values()),
        ..Failure::default()
    }
}

/// The mapped ranges of host memory that are nearest the first address in `message`.
///
/// A plugin sees a host address only in a copy, so libgomp is asked to confirm each. Memory that
/// was never copied is found only if the message names an address in it.
fn nearest(watch: &Watch, message: &message::Message) -> Vec<HostRange> {
    let (libgomp, Some(&address)) = (gomp::get(), message.addresses.first()) else {
        return Vec::new();
    };
    let named = message
        .addresses
        .iter()
        .filter_map(|&address| range_at(watch, address));
    let mut ranges: Vec<_> = named.collect();
    for block in watch.record.lock().blocks.0.values() {
        ranges.extend(
            block
                .host_ranges
                .iter()
                .map(|range| (range.clone(), block.site())),
        );
    }
    let host_range = |range: &Range<u64>| HostRange {
        start: range.start,
        bytes: range.end - range.start,
        ..HostRange::default()
    };
    ranges.retain(|(range, _)| host_range(range).distance(address) <= MAX_DISTANCE);
    ranges.sort_by_key(|(range, _)| (host_range(range).distance(address), range.start));
    ranges.dedup_by_key(|(range, _)| range.start);
    let mapped = (ranges.iter()).filter(|(range, _)| libgomp.is_mapped(range.start, watch.index));
    let with_place = |(range, site): &(_, Site)| HostRange {
        place: site.place(),
        ..host_range(range)
    };
    mapped.take(NEAREST).map(with_place).collect()
}

/// The mapped range that holds a host address, and the site that mapped it.
fn range_at(watch: &Watch, address: u64) -> Option<(Range<u64>, Site)> {
    let on_device = |host| gomp::get().device_address(host, watch.index);
    let target = on_device(address)?;
    let (size, site) = (watch.record.lock().blocks.holding(target)).map(|b| (b.size, b.site()))?;
    // A block may hold several arrays. This one reaches as far as the two sides keep in step.
    let reach = |direction: i64| {
        let (mut inside, mut outside) = (0_i64, size as i64);
        while outside - inside > 1 {
            let step = inside.midpoint(outside);
            let [host, device] = [address, target].map(|a| a.wrapping_add_signed(direction * step));
            *(if on_device(host) == Some(device) {
                &mut inside
            } else {
                &mut outside
            }) = step;
        }
        inside as u64
    };
    Some((address - reach(-1)..address + reach(1) + 1, site))
}

fn print(failure: &Failure) {
    let mut lines = failure.lines();
    lines.extend(debug_hint(failure.places()));
    warn(lines.join("\noffmap: "));
}
