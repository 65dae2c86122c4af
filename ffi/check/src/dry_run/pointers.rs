//! Learns whether a kernel follows a pointer from device memory into the host's.
//!
//! Device memory often holds host pointers that no kernel follows, so finding one proves nothing.
//! When the kernel first touches a page, the dry run therefore flips a high bit in each word there
//! that points into the host's memory. A kernel that follows one then crashes, at an address that
//! tells which. A number that only looks like a pointer is changed too, so nothing else that happens
//! in this run can be trusted. Pointers that are not aligned to 8 bytes are not seen.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::child::{self, Watcher};
use super::log::{Entry, Log};
use super::mapping::Words;
use super::pages::{Page, Pages};
use crate::ranges::Ranges;

/// Flipping this bit moves an address 32 TiB, to where Linux maps nothing of its own accord.
const FLIP: u64 = 1 << 45;

/// How a kernel fared with the host pointers in its way.
pub enum Outcome {
    Finished,
    Followed(Followed),
    /// It crashed elsewhere, which the changes to its data may have caused.
    Crashed,
}

pub struct Followed {
    /// The host address that the kernel used, and the instruction that did so.
    pub address: u64,
    pub instruction: u64,
    /// Where in device memory the pointer was.
    pub stored_at: u64,
}

struct Flipper<'a> {
    pages: &'a Pages,
    log: &'a Log,
    is_host: &'a dyn Fn(u64) -> bool,
    /// For each page, 1 once it has been changed.
    is_done: Words,
}

impl Watcher for Flipper<'_> {
    fn touch(&self, page: Page, _: u64) -> bool {
        if self.is_done[page.number].swap(1, Relaxed) == 0 {
            self.pages.allow(page, libc::PROT_READ | libc::PROT_WRITE);
            // SAFETY: the page has just been opened.
            let words = unsafe { self.pages.words(page) }.iter();
            for (word, at) in words.zip((page.start..).step_by(8)) {
                let pointer = word.load(Relaxed);
                if (self.is_host)(pointer) {
                    word.store(pointer ^ FLIP, Relaxed);
                    self.log.add(Entry::Pointer, at, pointer);
                }
            }
        }
        false
    }
}

/// Dry-runs `kernel`. `host` is the memory that it must not use, less what `is_device` accepts.
///
/// # Safety
///
/// `memory` is mapped and writable, and its pages hold nothing of this crate's.
pub unsafe fn pointers(
    memory: &Ranges,
    host: &Ranges,
    is_device: &dyn Fn(u64) -> bool,
    kernel: &dyn Fn(),
) -> io::Result<Outcome> {
    let (pages, log) = (Pages::new(memory), Log::new()?);
    let [lowest, highest] = host.ends().unwrap_or_default();
    let is_host = |address| {
        (lowest..=highest).contains(&address)
            && host.holding(address).is_some()
            && !is_device(address)
    };
    let flipper = Flipper {
        pages: &pages,
        log: &log,
        is_host: &is_host,
        is_done: Words::private(pages.count)?,
    };
    // SAFETY: by this function's contract.
    unsafe { child::run(&pages, &log, &flipper, kernel) }?;
    let Some((flipped, instruction)) = log.entries(Entry::Crash).next() else {
        return Ok(Outcome::Finished);
    };
    let address = flipped ^ FLIP;
    let region = host.holding(address).filter(|_| is_host(address));
    let leads_there = |(_, pointer): &(u64, u64)| region.is_some_and(|r| r.contains(pointer));
    // An array's address is most likely the nearest one below that of its element.
    let nearest = (log.entries(Entry::Pointer).filter(leads_there))
        .min_by_key(|&(_, pointer)| address.wrapping_sub(pointer));
    Ok(nearest.map_or(Outcome::Crashed, |(stored_at, _)| {
        Outcome::Followed(Followed {
            address,
            instruction,
            stored_at,
        })
    }))
}
