//! The pages of device memory that a dry run watches, numbered from 0.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use crate::ranges::Ranges;

pub struct Pages {
    /// The size of a page.
    pub bytes: u64,
    /// Runs of whole pages in ascending order, each with the number of its first page.
    spans: Vec<(Range<u64>, usize)>,
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Page {
    pub number: usize,
    pub start: u64,
}

/// Changes the protection of whole pages. If that fails, the child ends, and its log stands.
fn protect(range: Range<u64>, access: c_int) {
    let bytes = (range.end - range.start) as usize;
    // SAFETY: only the child does this, where a fault in device memory is handled.
    unsafe {
        if libc::mprotect(range.start as *mut _, bytes, access) != 0 {
            libc::_exit(0);
        }
    }
}

/// Keeps a kernel from writing to memory that the child shares with the program.
///
/// # Safety
///
/// This is the child, and `shared` is whole pages.
pub unsafe fn forbid_writes(shared: &Ranges) {
    for range in shared.as_slice() {
        let bytes = (range.end - range.start) as usize;
        // SAFETY: by this function's contract. It fails for what the child has not inherited.
        unsafe { libc::mprotect(range.start as *mut _, bytes, libc::PROT_READ) };
    }
}

impl Pages {
    /// The pages that hold any of `memory`.
    pub fn new(memory: &Ranges) -> Self {
        // SAFETY: `sysconf` has no preconditions.
        let bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let widen = |r: &Range<u64>| r.start / bytes * bytes..r.end.next_multiple_of(bytes);
        let whole: Ranges = memory.as_slice().iter().map(widen).collect();
        let (mut spans, mut count) = (Vec::new(), 0);
        for span in whole.as_slice() {
            spans.push((span.clone(), count));
            count += ((span.end - span.start) / bytes) as usize;
        }
        Self {
            bytes,
            spans,
            count,
        }
    }

    pub fn holding(&self, address: u64) -> Option<Page> {
        let index = self.spans.partition_point(|(span, _)| span.end <= address);
        let (span, first) = self.spans.get(index)?;
        Some(Page {
            number: first + (address.checked_sub(span.start)? / self.bytes) as usize,
            start: address / self.bytes * self.bytes,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Page> {
        self.spans.iter().flat_map(|(span, first)| {
            let starts = span.clone().step_by(self.bytes as usize);
            (starts.zip(*first..)).map(|(start, number)| Page { number, start })
        })
    }

    /// Sets the access to a page, as `mprotect` takes it. Only the child may call this.
    pub fn allow(&self, page: Page, access: c_int) {
        protect(page.start..page.start + self.bytes, access);
    }

    /// The same for all the pages.
    pub fn allow_all(&self, access: c_int) {
        (self.spans.iter()).for_each(|(span, _)| protect(span.clone(), access));
    }

    /// # Safety
    ///
    /// The page stays readable while the words are used, and writable if they are changed.
    pub unsafe fn words(&self, page: Page) -> &[AtomicU64] {
        // SAFETY: by this function's contract.
        unsafe { std::slice::from_raw_parts(page.start as *const _, self.bytes as usize / 8) }
    }
}
