//! What the host knows of a construct's small block once its kernel has run.
//!
//! The whole block is read back in one go, where possible right behind the kernel. If the kernel
//! cannot write to it, waiting for the kernel is enough. Such a block is also known to be idle, so
//! the next construct gets it at once, and need not upload the values that it already holds:
//! scalars often come back from one launch only to go into the next.

use std::cell::RefCell;
use std::sync::Mutex;

use offmap::{Device, Download, Map, Place, Stream};

use super::{Prepared, holds};
use crate::accelerator::Accelerator;
use crate::data::Transfer;
use crate::engine::Kernel;
use crate::failure::Outcome;
use crate::observe::Direction;
use crate::queue::Queue;
use crate::{exit, lock};

const CAPACITY: usize = 512;
const KERNELS: usize = 64;
const SPARES: usize = 8;

pub type Contents = [u8; CAPACITY];

#[derive(Clone, Copy)]
struct Latest {
    device: usize,
    block: Map,
    /// The address of its kernel.
    kernel: usize,
    /// Whether [`State::bytes`] is the block as the kernel will leave it.
    is_foretold: bool,
    /// Whether the kernel has ended, and [`State::bytes`] is the block as it left it.
    was_read: bool,
}

struct State {
    /// The block of the construct that has just launched.
    latest: Option<Latest>,
    bytes: Contents,
    /// The addresses of kernels that a download followed.
    followed: [usize; KERNELS],
}

thread_local! {
    static STATE: RefCell<State> = const {
        RefCell::new(State { latest: None, bytes: [0; CAPACITY], followed: [0; KERNELS] })
    };
}

fn slot(kernel: usize) -> usize {
    kernel / size_of::<Kernel>() % KERNELS
}

/// Called before anything that may write to the device. libgomp does, between a kernel and its
/// downloads, to detach pointers.
pub fn forget() {
    STATE.with_borrow_mut(|state| state.latest = None);
}

pub fn padded(bytes: &[u8]) -> Option<Contents> {
    let mut contents = [0; CAPACITY];
    contents.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(contents)
}

/// Idle blocks with known contents, which libgomp has freed. The latest is last.
#[derive(Default)]
pub struct Spares(Mutex<Vec<(Map, Contents)>>);

impl Spares {
    pub fn take(&self, size: usize) -> Option<(Map, Contents)> {
        let mut spares = lock(&self.0);
        let found = spares
            .iter()
            .rposition(|(block, _)| block.size == size as u64)?;
        Some(spares.remove(found))
    }

    pub fn clear(&self, device: &Device) {
        let spares = std::mem::take(&mut *lock(&self.0));
        spares
            .iter()
            .for_each(|(block, _)| drop(device.release(block.id)));
    }
}

impl Accelerator {
    /// Keeps a freed block as a spare if it was read back. Returns the block to release.
    pub(super) fn keep_spare(&self, block: Map) -> Option<Map> {
        STATE.with_borrow_mut(|state| {
            let freed = state.latest.take_if(|latest| latest.block == block);
            // A second thread may have queued work on the block since it was read.
            let is_idle = freed.is_some_and(|latest| latest.was_read) && exit::callers::is_alone();
            if !is_idle || exit::has_begun() {
                return Some(block);
            }
            let mut spares = lock(&self.spares.0);
            spares.push((block, state.bytes));
            (spares.len() > SPARES).then(|| spares.remove(0).0)
        })
    }

    /// Notes that a construct's kernel has been launched.
    pub fn launched(&self, prepared: &Prepared, kernel: &Kernel) {
        // Another thread could take a reference to a mapping in the block and so outlast the
        // construct, after which what was read could go stale.
        let is_simple = exit::callers::is_alone() && !self.has_late_downloads();
        let block = prepared
            .block
            .filter(|block| is_simple && block.size <= CAPACITY as u64);
        let latest = block.map(|block| Latest {
            device: self.index,
            block,
            kernel: std::ptr::from_ref(kernel).addr(),
            is_foretold: prepared.foretold.is_some(),
            was_read: false,
        });
        STATE.with_borrow_mut(|state| {
            state.latest = latest;
            if let Some(contents) = &prepared.foretold {
                state.bytes = *contents;
            }
        });
    }

    /// Waits for a synchronous construct's kernel, which is the latest work on `stream`.
    pub fn finish_construct(
        &self,
        prepared: &Prepared,
        kernel: &Kernel,
        stream: &Stream,
    ) -> Outcome<()> {
        self.launched(prepared, kernel);
        let expected = STATE.with_borrow(|state| {
            (state.latest).filter(|latest| state.followed[slot(latest.kernel)] == latest.kernel)
        });
        let start = |latest: Latest| self.start_echo(latest.block, stream, None);
        let download = expected
            .filter(|latest| !latest.is_foretold)
            .map(start)
            .transpose()?;
        stream.synchronize()?;
        receive(download.as_ref())
    }

    /// Serves a download from the block of the construct that has just launched, if it is one.
    ///
    /// # Safety
    ///
    /// The host range is writable.
    pub unsafe fn serve_download(&self, copy: Transfer, queue: Option<&Queue>) -> Outcome<bool> {
        let is_source = |latest: &Latest| latest.device == self.index && holds(latest.block, copy);
        let Some(latest) = STATE.with_borrow(|state| state.latest.filter(is_source)) else {
            return Ok(false);
        };
        // Another thread may have freed the block and used its memory since. Memory that the
        // driver knows is written in stream order, and may not be the CPU's to touch.
        if !exit::callers::is_alone() || !self.is_ordinary(copy.host) {
            return Ok(false);
        }
        if !latest.was_read {
            let stream = queue.unwrap_or(&self.sync).stream();
            // Programs that forget a wait rely on this one, so it stays even if nothing is copied.
            let download = match latest.is_foretold {
                true => stream.wait_as_for_a_download().map(|()| None)?,
                false => Some(self.start_echo(latest.block, &stream, queue)?),
            };
            receive(download.as_ref())?;
        }
        STATE.with_borrow_mut(|state| {
            state.followed[slot(latest.kernel)] = latest.kernel;
            let from = &state.bytes[(copy.device - latest.block.address) as usize..][..copy.len];
            // SAFETY: by this function's contract.
            unsafe {
                copy.host
                    .copy_from_nonoverlapping(from.as_ptr(), from.len())
            };
        });
        Ok(true)
    }

    fn start_echo(&self, block: Map, stream: &Stream, queue: Option<&Queue>) -> Outcome<Download> {
        let len = block.size as usize;
        // SAFETY: the block is a live untracked map of that length.
        let start = || stream.start_download(unsafe { Place::address(block.address) }, len);
        Ok(self.observe_copy((stream, queue), Direction::Download, len, start)?)
    }
}

/// Takes in `download`. With none, the kernel has been waited for.
fn receive(download: Option<&Download>) -> Outcome<()> {
    STATE.with_borrow_mut(|State { latest, bytes, .. }| {
        if let Some(latest) = latest {
            let bytes = &mut bytes[..latest.block.size as usize];
            download.map_or(Ok(()), |download| download.read(bytes))?;
            latest.was_read = download.is_some() || latest.is_foretold;
        }
        Ok(())
    })
}
