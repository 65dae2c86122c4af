//! Saves a synchronous construct the round trip of its small downloads.
//!
//! libgomp gives a construct one block for its arguments and for the data that it maps anew, and
//! passes that block's address to the launch. Once the kernel has ended, it downloads the results from
//! the block and frees it, and none of the program's code runs in between. So if downloads followed a
//! kernel last time, its small block is read back right behind it, and the wait for the kernel covers
//! both. The downloads are then served from that copy, unless any thread has since done anything that
//! could write to the device.
//!
//! libgomp 12 does not show which block is an OpenACC construct's own. The block that the thread
//! allocated last usually is, but it may belong to a data region, and then the program runs between
//! the kernel and the downloads. So that block is read back only if the program cannot call CUDA,
//! which makes every write to the device one that the plugin counts.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};

use offmap::{Download, Map, Place, Stream};

use crate::context::Context;
use crate::engine::Kernel;
use crate::sys::loaded;

const LARGEST_BLOCK: usize = 512;
const KERNELS: usize = 64;

/// A construct with a small block, from just before its launch.
pub struct Construct {
    block: Map,
    /// The address of its kernel, which only names it.
    kernel: usize,
    /// What the device's count of writes will be if the kernel is the only one.
    writes: u64,
    download: OnceCell<Download>,
}

/// What a thread knows of the construct that it has just run. It needs no destructor.
struct Latest {
    /// The block, the kernel, the count of writes, and whether `bytes` holds the block.
    construct: Option<(Map, usize, u64, bool)>,
    bytes: [u8; LARGEST_BLOCK],
    /// The kernels whose latest launch was followed by a download, each in a place that it picks.
    followed: [usize; KERNELS],
}

thread_local! {
    static NEWEST_BLOCK: Cell<u64> = const { Cell::new(0) };
    static LATEST: RefCell<Latest> = const {
        RefCell::new(Latest { construct: None, bytes: [0; LARGEST_BLOCK], followed: [0; KERNELS] })
    };
}

fn place_of(kernel: usize) -> usize {
    kernel / size_of::<Kernel>() % KERNELS
}

#[derive(Default)]
pub struct ReadBack {
    writes: AtomicU64,
}

impl ReadBack {
    /// Counts work that may write to the device, once a download would have to show its effect.
    pub fn note_write(&self) {
        self.writes.fetch_add(1, Ordering::AcqRel);
    }

    /// Remembers a block that this thread has allocated.
    pub fn note_block(&self, block: Map) {
        if block.size <= LARGEST_BLOCK as u64 {
            NEWEST_BLOCK.set(block.address);
        }
    }

    /// Begins a synchronous construct, whose own block starts at `own` if libgomp has told that. Its
    /// launch counts as one write.
    pub fn begin(&self, context: &Context, kernel: &Kernel, own: Option<u64>) -> Option<Construct> {
        // The checker must see each download.
        if context.settings.check {
            return None;
        }
        let own = own.or_else(|| (!loaded::may_call_cuda()).then(|| NEWEST_BLOCK.take()))?;
        let block = context.device.find_untracked(own)?;
        let is_worthwhile = context.engine.has_cuda_streams() && block.size <= LARGEST_BLOCK as u64;
        is_worthwhile.then(|| Construct {
            block,
            kernel: std::ptr::from_ref(kernel).addr(),
            writes: self.writes.load(Ordering::Acquire) + 1,
            download: OnceCell::new(),
        })
    }

    /// Copies `len` bytes at `from` to `to` if they have been read back, and returns whether it did.
    ///
    /// # Safety
    ///
    /// `to` is writable for `len` bytes, unless `is_pageable` says no.
    pub unsafe fn serve(
        &self,
        context: &Context,
        (to, from, len): (*mut u8, u64, usize),
        is_pageable: impl FnOnce() -> bool,
    ) -> bool {
        let Some((block, kernel, writes, has_bytes)) = LATEST.with_borrow(|l| l.construct) else {
            return false;
        };
        let offset = from.wrapping_sub(block.address);
        let is_current = offset.saturating_add(len as u64) <= block.size
            && writes == self.writes.load(Ordering::Acquire)
            && context.device.find_untracked(from) == Some(block)
            && is_pageable();
        is_current
            && LATEST.with_borrow_mut(|latest| {
                latest.followed[place_of(kernel)] = kernel;
                if has_bytes {
                    let bytes = &latest.bytes[offset as usize..][..len];
                    // SAFETY: by this function's contract.
                    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), len) };
                }
                has_bytes
            })
    }
}

impl Construct {
    /// Queues the copy behind the kernel on `stream`, if downloads are expected. If that fails, they
    /// are made in the usual way.
    pub fn after_launch(&self, stream: &Stream) {
        let forget =
            |latest: &mut Latest| std::mem::take(&mut latest.followed[place_of(self.kernel)]);
        if LATEST.with_borrow_mut(forget) == self.kernel {
            let len = self.block.size as usize;
            // SAFETY: the block is an untracked map of that length, which libgomp frees only after
            // the construct.
            let from = unsafe { Place::address(self.block.address) };
            if let Ok(download) = stream.start_download(from, len) {
                self.download.get_or_init(|| download);
            }
        }
    }

    /// Waits for the kernel on `stream`. The copy behind it has an event already, which saves another.
    pub fn wait(&self, stream: &Stream) -> offmap::Result<()> {
        match self.download.get() {
            Some(download) => stream.device().wait(download.ticket()),
            None => stream.synchronize(),
        }
    }

    /// Takes in the copy, once the kernel has been waited for. If that fails, so will the downloads.
    pub fn finish(self) {
        let mut bytes = [0; LARGEST_BLOCK];
        let read = |download: Download| download.read(&mut bytes[..self.block.size as usize]);
        let has_bytes = self.download.into_inner().map(read) == Some(Ok(()));
        LATEST.with_borrow_mut(|latest| {
            latest.construct = Some((self.block, self.kernel, self.writes, has_bytes));
            latest.bytes = bytes;
        });
    }
}
