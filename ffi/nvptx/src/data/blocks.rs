//! The blocks that libgomp allocates and frees.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use offmap::Error;
use offmap_protocol::Operation;

use crate::context::Context;
use crate::error::Outcome;
use crate::gomp::profiling;
use crate::queues::Queues;
use crate::sys::thread::IN_CALLBACK;

/// The driver gives blocks of this size and above pages of their own.
const LARGE: u64 = 1 << 20;

/// Clears a flag, and returns whether it was set. Reading it first is cheaper when it is not.
fn take(flag: &AtomicBool) -> bool {
    flag.load(Acquire) && flag.swap(false, AcqRel)
}

pub struct Blocks {
    pub(super) context: Arc<Context>,
    queues: Arc<Queues>,
}

impl Blocks {
    pub fn new(context: &Arc<Context>, queues: &Arc<Queues>) -> Self {
        Self {
            context: context.clone(),
            queues: queues.clone(),
        }
    }

    pub fn alloc(&self, bytes: usize) -> Outcome<u64> {
        let observer = &self.context.observer;
        let _call = observer.call(Operation::Map);
        let map = (self.context.check).alloc(&self.context.device, bytes as u64);
        if let Err(Error::OutOfMemory { .. }) = map {
            observer.out_of_memory(bytes as u64);
        }
        let map = map?;
        observer.alloc(map, self.context.check.is_libgomps(map.size));
        self.queues.read_back.note_block(map);
        profiling::allocated(map.address, bytes);
        Ok(map.address)
    }

    pub fn free(&self, address: u64) -> Outcome<()> {
        let (context, queues) = (&self.context, &self.queues);
        let found = context.check.block_at(&context.device, address);
        let Some(map) = found.filter(|map| map.address == address) else {
            return self.free_foreign(address);
        };
        let _call = (!IN_CALLBACK.get()).then(|| context.observer.call(Operation::Unmap));
        if !IN_CALLBACK.get() {
            queues.omp.note_unmapping(context);
        }
        context.check.free(map);
        context
            .observer
            .free(map, || context.device.release(map.id))?;
        if IN_CALLBACK.get() {
            return Ok(());
        }
        // The driver hands out small blocks from pages that it does not clear. So under GCC's plugin
        // a program that maps the same small data again finds its old contents, and some of GCC's own
        // tests rely on that. Collecting now lets the next request of this size get the same block.
        if take(&queues.ran_synchronously) && map.size < LARGE {
            context.defer_fault(context.device.collect())?;
        }
        profiling::freed(address);
        // The free of GCC's plugin waits for the device. A program can tell that only from pinned
        // memory, and from what another library can allocate next.
        if take(&queues.pinned_copy_queued) {
            context.defer_fault(queues.wait_for_all())?;
        }
        context.defer_fault(context.device.give_way())
    }

    /// Frees what the program got from the driver, as GCC's plugin does. `acc_shutdown` asks for
    /// that after `acc_map_data`.
    fn free_foreign(&self, address: u64) -> Outcome<()> {
        let Context { device, engine, .. } = &*self.context;
        // A faulted device hands out placeholders.
        if device.fault().is_some() {
            return Ok(());
        }
        let gpu = engine.gpu().filter(|_| !device.owns(address));
        let gpu = gpu.ok_or("invalid device address")?;
        let extent = gpu.extent(address)?.filter(|found| found.start == address);
        extent.ok_or("invalid device address")?;
        // SAFETY: the address starts an allocation of the driver's, which the program has given up.
        self.when_idle(|| unsafe { gpu.free(address) })?;
        profiling::freed(address);
        Ok(())
    }

    /// Waits for the device and then calls `free`. The driver's own frees wait for the device too,
    /// but no deadline could interrupt them.
    pub(super) fn when_idle(&self, free: impl FnOnce() -> offmap::Result<()>) -> Outcome<()> {
        let freed = self.context.device.synchronize().and_then(|()| free());
        self.context.fail_on_fault(freed)
    }
}
