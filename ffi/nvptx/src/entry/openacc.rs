//! OpenACC's threads, launches and queues.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use offmap::Error;
use smallvec::SmallVec;

use super::attach;
use crate::accelerator::Accelerator;
use crate::engine::Kernel;
use crate::failure::{
    Failure, Outcome, answer, guard, or_exit, print, succeeds, succeeds_in_construct,
};
use crate::openacc::Array;
use crate::queue::{Ask, Progress, Queue};
use crate::{exit, gomp, plugin};

/// A thread's data is its device's index plus one, so there is nothing to free or to go stale.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_create_thread_data(index: c_int) -> *mut c_void {
    or_exit(|| attach(index).map(|_| (index as usize + 1) as *mut c_void))
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_destroy_thread_data(_: *mut c_void) {}

fn this_threads_device() -> Outcome<Arc<Accelerator>> {
    let index = (gomp::get().thread_data() as usize).checked_sub(1);
    plugin::get().accelerator(index.ok_or(Error::Closed)? as c_int)
}

/// The arguments of both `exec` functions.
struct Exec<'a> {
    kernel: &'a Kernel,
    count: usize,
    host: *const usize,
    device: *const usize,
    dims: &'a [u32; 3],
    /// libgomp's record of the construct's mappings.
    mappings: *const u64,
}

impl Exec<'_> {
    /// # Safety
    ///
    /// The fields are as libgomp passed them.
    unsafe fn on(self, accelerator: &Accelerator, queue: Option<&Queue>) -> Outcome<()> {
        let mut bytes = SmallVec::<[u8; 256]>::new();
        let array = if gomp::get().release.uploads_arguments() {
            Array::OnDevice {
                address: self.device as u64,
                bytes: self.count * size_of::<usize>(),
            }
        } else {
            for i in 0..self.count {
                // SAFETY: both are host arrays of `count` words. A value is passed as its own word.
                let word = match unsafe { *self.device.add(i) } {
                    // SAFETY: as above.
                    0 => unsafe { *self.host.add(i) },
                    address => address,
                };
                bytes.extend_from_slice(&word.to_ne_bytes());
            }
            Array::OnHost(&bytes)
        };
        let own = match array {
            // The array is at the head of the construct's block.
            Array::OnDevice { address, .. } => address,
            // SAFETY: in libgomp 12 the record's fifth word is the block that it will free, or 0.
            Array::OnHost(_) => unsafe {
                self.mappings.as_ref().map_or(0, |_| *self.mappings.add(4))
            },
        };
        accelerator.exec(self.kernel, array, (*self.dims).into(), own, queue)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_exec(
    kernel: &Kernel,
    count: usize,
    host: *const usize,
    device: *const usize,
    dims: &[u32; 3],
    mappings: *const u64,
) {
    let exec = Exec {
        kernel,
        count,
        host,
        device,
        dims,
        mappings,
    };
    // SAFETY: these are libgomp's arguments.
    or_exit(|| unsafe { exec.on(&*this_threads_device()?, None) });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_async_exec(
    kernel: &Kernel,
    count: usize,
    host: *const usize,
    device: *const usize,
    dims: &[u32; 3],
    mappings: *const u64,
    queue: &Queue,
) {
    let exec = Exec {
        kernel,
        count,
        host,
        device,
        dims,
        mappings,
    };
    // SAFETY: these are libgomp's arguments.
    or_exit(|| unsafe { exec.on(&*queue.accelerator()?, Some(queue)) });
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_construct(index: c_int) -> *const Queue {
    let queue = guard(|| Ok(Queue::create(&plugin::get().accelerator(index)?)));
    queue
        .inspect_err(print)
        .map_or(null(), |queue| Arc::as_ptr(&queue))
}

/// `fini_device` always follows, and deals with all queues under one deadline.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_destruct(_: *const Queue) -> bool {
    true
}

/// Polls and waits share this one copy of the code.
#[inline(never)]
fn ask(queue: &Queue, how: Ask) -> Outcome<Progress> {
    guard(|| match queue.ask(how) {
        // After fini there is nothing left to wait for.
        Err(Failure::Device(Error::Closed)) => Ok(Progress::Idle),
        outcome => outcome,
    })
}

/// 1 for idle and 0 for busy. libgomp would take -1 for idle.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_test(queue: &Queue) -> c_int {
    let idle = ask(queue, Ask::Poll).map(|progress| progress != Progress::Busy);
    let idle = idle.unwrap_or_else(|failure| {
        // Answering "busy" hands the failure to the wait that follows, or to the next test.
        if exit::is_forked() {
            print(&failure);
        }
        exit::is_forked()
    });
    idle.into()
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_synchronize(queue: &Queue) -> bool {
    // A child has no work of its own, and may have inherited an exit handler that waits.
    if exit::is_forked() {
        return true;
    }
    let waited = ask(queue, Ask::Wait);
    // Programs time their own work on the stream, and expect a further wait to cost what the
    // driver's does. With cold caches it would cost twice that, so a poll warms them now.
    if matches!(waited, Ok(Progress::IdleAtLast)) {
        let _ = ask(queue, Ask::Rehearse);
    }
    answer(waited.map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_serialize(first: &Queue, second: &Queue) -> bool {
    std::ptr::eq(first, second) || succeeds(|| second.wait_for(first))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_async_queue_callback(
    queue: &Queue,
    callback: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) {
    succeeds_in_construct(|| {
        // SAFETY: libgomp's callbacks may run on any thread.
        unsafe { queue.defer(callback, data) };
        Ok(())
    });
}

/// A pointer to the `CUdevice`.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_cuda_get_current_device() -> *const c_int {
    let accelerator = guard(this_threads_device).ok();
    let gpu = accelerator
        .as_ref()
        .and_then(|accelerator| accelerator.engine.gpu());
    gpu.map_or(null(), |gpu| &raw const gpu.device)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_cuda_get_current_context() -> *mut c_void {
    let accelerator = guard(this_threads_device).ok();
    let gpu = accelerator
        .as_ref()
        .and_then(|accelerator| accelerator.engine.gpu());
    gpu.map_or(null_mut(), |gpu| gpu.context as *mut c_void)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_cuda_get_stream(queue: &Queue) -> *mut c_void {
    guard(|| queue.expose()).unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_cuda_set_stream(
    queue: &Queue,
    stream: *mut c_void,
) -> c_int {
    // SAFETY: the program keeps its stream while the queue uses it.
    succeeds(|| unsafe { queue.adopt(stream) }).into()
}
