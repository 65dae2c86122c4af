//! Times the program's calls on the host, and attributes each to its line.
//!
//! One call can run inside another, as when a synchronous copy first waits for the queues. The
//! outer one is paused meanwhile, so that no time counts twice.

use std::cell::Cell;
use std::sync::Arc;

use offmap::Device;
use offmap_places::Site;
use offmap_protocol::{Operation, Tally, now_ns};

use super::patterns;
use super::profile::Row;
use super::record::Record;
use super::session::Session;
use super::timer::EventTimer;
use crate::engine::Kernel;
use crate::sys::lock::{Mutex, RECORD};

/// What the program's call is for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A launch, and whether the call waits for it.
    Kernel(&'a Kernel, bool),
    /// A `target nowait` region, which libgomp starts from some later call or from another thread.
    Nowait(&'a Kernel),
    Copy(Copy),
    Other(Operation),
}

/// A copy of `len` bytes. `host` is null unless they lie together in the host's memory.
#[derive(Clone, Copy)]
pub struct Copy {
    pub operation: Operation,
    pub host: *const u8,
    pub device: u64,
    pub len: usize,
}

/// The state of an observer that has something to do.
pub struct Watch {
    pub index: usize,
    pub device: Device,
    pub session: &'static Session,
    pub record: Arc<Mutex<Record, RECORD>>,
    /// This is `None` when nobody will see the times.
    pub timer: Option<EventTimer>,
    /// Whether to remember what host memory each block is copied to and from.
    pub keeps_host_ranges: bool,
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub struct Current {
    index: usize,
    pub site: Site,
    pub row: Row,
}

thread_local! {
    static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
}

/// A call, which ends when this is dropped.
pub struct Timed<'a> {
    watch: &'a Watch,
    pub call: Current,
    /// What [`CURRENT`] held before.
    outer: Option<Current>,
    started_ns: u64,
    has_waited: bool,
}

impl Watch {
    /// This thread's innermost call, if that is on this device.
    pub fn current(&self) -> Option<Current> {
        CURRENT.get().filter(|call| call.index == self.index)
    }

    /// # Safety
    ///
    /// The host range of an upload is readable.
    pub unsafe fn begin(&self, subject: Subject) -> Timed<'_> {
        let paused = self.current();
        let site = match (subject, paused) {
            (Subject::Nowait(kernel), _) => kernel.site(),
            (_, Some(outer)) if outer.site != Site::UNKNOWN => outer.site,
            // Most frees come from callbacks, and none is worth the walk up the stack.
            (Subject::Other(Operation::Unmap), _) => Site::UNKNOWN,
            _ => Site::here(),
        };
        let copy_row = match subject {
            // SAFETY: by this function's contract.
            Subject::Copy(copy) => unsafe { self.count_copy(site, copy) },
            _ => 0,
        };
        let profile = &mut self.record.lock().profile;
        let row = match subject {
            Subject::Kernel(kernel, _) | Subject::Nowait(kernel) => {
                profile.kernel_row(site, kernel)
            }
            Subject::Copy(_) => copy_row,
            Subject::Other(operation) => profile.row(site, operation, Site::UNKNOWN),
        };
        // Launches and blocks are counted once they exist.
        if matches!(subject, Subject::Other(operation) if operation != Operation::Map) {
            profile.counts(row).tally.count += 1;
        }
        let (started_ns, index) = (now_ns(), self.index);
        paused.inspect(|outer| profile.counts(outer.row).leave(started_ns));
        profile.counts(row).enter(started_ns);
        profile.counters.totals().latest_ns = started_ns;
        let call = Current { index, site, row };
        Timed {
            watch: self,
            call,
            outer: CURRENT.replace(Some(call)),
            started_ns,
            has_waited: matches!(
                subject,
                Subject::Kernel(_, true) | Subject::Other(Operation::Wait)
            ),
        }
    }

    /// Counts a copy, and returns its row.
    ///
    /// # Safety
    ///
    /// The host range of an upload is readable.
    unsafe fn count_copy(&self, call: Site, copy: Copy) -> Row {
        let mut record = self.record.lock();
        let block = record.blocks.holding(copy.device);
        let mapped_at = block.as_ref().map_or(Site::UNKNOWN, |block| block.site());
        let is_of_nowait = block.is_some_and(|block| block.nowait.is_some());
        let is_download = copy.operation == Operation::Download;
        let site = if is_of_nowait && is_download {
            mapped_at
        } else {
            call
        };
        let row = record.profile.row(site, copy.operation, mapped_at);

        let (mut tally, start) = (Tally::one(copy.len as u64), copy.host as usize);
        let is_upload = copy.operation == Operation::Upload;
        if is_upload && self.timer.is_some() && !copy.host.is_null() {
            let (upload, mut hash) = ((row, start, copy.len), None);
            if record.unchanged.wants_hash(upload) {
                drop(record);
                // SAFETY: by this function's contract.
                hash = Some(patterns::hash(unsafe {
                    std::slice::from_raw_parts(copy.host, copy.len)
                }));
                record = self.record.lock();
            }
            if record.unchanged.judge(upload, hash) {
                (tally.unchanged, tally.unchanged_bytes) = (1, tally.bytes);
            }
        }
        record.profile.counts(row).tally.add(tally);
        if let Some(block) = record.blocks.holding(copy.device) {
            block.was_downloaded |= is_download;
            if is_upload && call == block.call {
                block.uploads.add(tally);
            }
            if self.keeps_host_ranges && !copy.host.is_null() {
                block.note_host_range(start as u64..start.saturating_add(copy.len) as u64);
            }
        }
        row
    }
}

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        let (watch, row, now) = (self.watch, self.call.row, now_ns());
        CURRENT.set(self.outer);
        let mut guard = watch.record.lock();
        let Record {
            profile, timeline, ..
        } = &mut *guard;
        profile.counts(row).leave(now);
        (watch.current()).inspect(|outer| profile.counts(outer.row).enter(now));
        profile.counters.totals().latest_ns = now;
        if let (Some(timeline), Operation::Wait | Operation::Link) =
            (timeline, profile.operation(row))
        {
            timeline.call(profile, row, self.started_ns..now);
        }
        drop(guard);
        // Times that stayed in the driver's events would be lost if the process were killed.
        if let (Some(timer), true) = (&watch.timer, self.has_waited && !offmap_exit::has_begun()) {
            timer.read_ready();
        }
    }
}
