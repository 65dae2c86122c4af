//! Learns which bytes of device memory a kernel reads and writes.
//!
//! All that is recorded really happened, but not all that happens is recorded:
//!
//! - The first read and the first write of each page fault, which gives their addresses.
//! - On x86-64, a page is protected again after the instruction, so the next access faults too. That
//!   takes microseconds, so it is done for a limited number of accesses.
//! - A written page is compared with a copy at the end, which gives each byte that changed.
//!
//! A fault does not give the width of an access, so only its first byte is recorded. A write counts
//! as a read too.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::child::{self, Watcher, this_thread};
use super::cpu::CAN_STEP;
use super::log::{Entry, Log};
use super::mapping::Words;
use super::pages::{Page, Pages};
use crate::ranges::Ranges;

/// How many accesses are followed one by one, in a run and in one page. Those in the pages that the
/// caller singles out do not count towards the first limit.
const STEPS: u64 = 8192;
const STEPS_IN_A_PAGE: u64 = 2048;
/// The most pages that the caller can single out, and that one instruction can have open.
const FEW: usize = 16;
/// Once the log is long, this is how many runs of changed bytes are kept for a page.
const CHANGES_IN_A_PAGE: usize = 4;

/// What a kernel was seen to do.
pub struct Accesses {
    pub reads: Ranges,
    pub writes: Ranges,
    /// If it crashed, the address that it used and the instruction that did so.
    pub crash: Option<(u64, u64)>,
}

/// What is known of one page.
struct State<'a> {
    /// 0 while the page is closed. After that, the last thread that is known to be able to read it.
    reader: &'a AtomicU64,
    steps: &'a AtomicU64,
    /// 1 once the page has been copied.
    has_copy: &'a AtomicU64,
    copy: &'a [AtomicU64],
}

struct Recorder<'a> {
    pages: &'a Pages,
    log: &'a Log,
    states: Words,
    copies: Words,
    /// The numbers of the pages that are singled out.
    focus: Vec<usize>,
    steps: Cell<u64>,
    /// The pages to close after this instruction. Its capacity is never exceeded.
    open: RefCell<Vec<Page>>,
    /// All the addresses of writes, joined by "or".
    write_bits: Cell<u64>,
}

impl Recorder<'_> {
    fn state(&self, page: Page) -> State<'_> {
        let [reader, steps, has_copy] = &self.states.as_chunks().0[page.number];
        let words = self.pages.bytes as usize / 8;
        State {
            reader,
            steps,
            has_copy,
            copy: &self.copies[page.number * words..][..words],
        }
    }

    /// Decides whether to close the page again after this instruction.
    fn steps_in(&self, page: Page) -> bool {
        let mut open = self.open.borrow_mut();
        let counts = !self.focus.contains(&page.number);
        let may_step = CAN_STEP
            && open.len() < FEW
            && (!counts || self.steps.get() < STEPS)
            && self.state(page).steps.fetch_add(1, Relaxed) < STEPS_IN_A_PAGE;
        if may_step {
            self.steps.set(self.steps.get() + u64::from(counts));
            open.push(page);
        }
        may_step
    }

    /// Logs the bytes of `page` that differ from its copy.
    ///
    /// Often only the high bytes of a number change, whereas a read of it is recorded at its first
    /// byte. So if all the writes that were followed are aligned, a change starts at such an address.
    fn log_changes(&self, page: Page) {
        let width = match CAN_STEP {
            true => 1 << (self.write_bits.get() | 8).trailing_zeros(),
            false => 1,
        };
        let is_brief = self.log.is_long();
        let (mut run, mut logged) = (page.start..page.start, 0);
        // SAFETY: all the pages are readable by now.
        let words = unsafe { self.pages.words(page) }.iter();
        for ((now, before), at) in words
            .zip(self.state(page).copy)
            .zip((page.start..).step_by(8))
        {
            let difference = (now.load(Relaxed) ^ before.load(Relaxed)).to_ne_bytes();
            if difference == [0; 8] {
                continue;
            }
            for (_, byte) in difference.iter().zip(at..).filter(|(bits, _)| **bits != 0) {
                let start = byte / width * width;
                if start > run.end {
                    if !is_brief || logged < CHANGES_IN_A_PAGE {
                        self.log.add(Entry::Write, run.start, run.end);
                    }
                    (run.start, logged) = (start, logged + 1);
                }
                run.end = byte + 1;
            }
        }
        self.log.add(Entry::Write, run.start, run.end);
    }
}

impl Watcher for Recorder<'_> {
    fn touch(&self, page: Page, address: u64) -> bool {
        let (state, me) = (self.state(page), this_thread() as u64);
        match state.reader.swap(me, Relaxed) {
            0 => {
                self.log.add(Entry::Read, address, address + 1);
                self.pages.allow(page, libc::PROT_READ);
                return self.steps_in(page);
            }
            reader if reader == me => {
                self.log.add(Entry::Write, address, address + 1);
                self.write_bits.set(self.write_bits.get() | address);
                if state.has_copy.swap(1, Relaxed) == 0 {
                    // SAFETY: the page is readable, and no thread can write to it yet.
                    let words = unsafe { self.pages.words(page) }.iter();
                    (words.zip(state.copy))
                        .for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
                }
                self.pages.allow(page, libc::PROT_READ | libc::PROT_WRITE);
            }
            // Another thread has opened the page since this fault. A write will fault again.
            _ => {}
        }
        false
    }

    fn stepped(&self) {
        for page in self.open.borrow_mut().drain(..) {
            self.state(page).reader.store(0, Relaxed);
            self.pages.allow(page, libc::PROT_NONE);
        }
    }

    fn finish(&self) {
        let has_copy = |page: &Page| self.state(*page).has_copy.load(Relaxed) != 0;
        (self.pages.all().filter(has_copy)).for_each(|page| self.log_changes(page));
    }
}

/// Dry-runs `kernel`, and follows it most closely in the pages that hold the `focus` addresses.
///
/// # Safety
///
/// `memory` is mapped, and its pages hold nothing of this crate's.
pub unsafe fn accesses(memory: &Ranges, focus: &[u64], kernel: &dyn Fn()) -> io::Result<Accesses> {
    let (pages, log) = (Pages::new(memory), Log::new()?);
    let mut numbers = Vec::new();
    for page in focus.iter().filter_map(|&address| pages.holding(address)) {
        if numbers.len() < FEW && !numbers.contains(&page.number) {
            numbers.push(page.number);
        }
    }
    let recorder = Recorder {
        pages: &pages,
        log: &log,
        states: Words::private(3 * pages.count)?,
        copies: Words::private(pages.count * pages.bytes as usize / 8)?,
        focus: numbers,
        steps: Cell::new(0),
        open: RefCell::new(Vec::with_capacity(FEW)),
        write_bits: Cell::new(0),
    };
    // SAFETY: by this function's contract.
    unsafe { child::run(&pages, &log, &recorder, kernel) }?;
    let ranges = |kind| log.entries(kind).map(|(start, end)| start..end).collect();
    Ok(Accesses {
        reads: ranges(Entry::Read),
        writes: ranges(Entry::Write),
        crash: log.entries(Entry::Crash).next(),
    })
}
