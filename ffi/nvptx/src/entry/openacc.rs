//! OpenACC's threads, launches and queues.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use offmap::Error;
use smallvec::SmallVec;

use super::boundary::{attach, guard, or_exit, print, succeeds};
use crate::check::Arguments;
use crate::device::PluginDevice;
use crate::engine::Kernel;
use crate::engine::cuda::Gpu;
use crate::error::{Failure, Outcome};
use crate::launch::openacc;
use crate::queues::Queue;
use crate::{gomp, plugin};

/// A thread's data is its device's index plus one, so there is nothing to free or to go stale.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_create_thread_data(index: c_int) -> *mut c_void {
    or_exit(|| attach(index).map(|_| (index as usize + 1) as *mut c_void))
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_destroy_thread_data(_: *mut c_void) {}

/// The device of `queue`, or else this thread's. Holding it keeps its queues alive.
fn device_of(queue: Option<&Queue>) -> Outcome<Arc<PluginDevice>> {
    let index = match queue {
        Some(queue) => Some(queue.context.index),
        None => (gomp::get().thread_data() as usize).checked_sub(1),
    };
    plugin::get().device(index.ok_or(Error::Closed)? as c_int)
}

pub unsafe extern "C" fn exec(
    kernel: &Kernel,
    count: usize,
    host: *const usize,
    device: *const usize,
    dims: &[u32; 3],
    _mappings: usize,
) {
    // SAFETY: these are libgomp's arguments.
    or_exit(|| unsafe { launch(kernel, count, [host, device], dims, None) });
}

pub unsafe extern "C" fn async_exec(
    kernel: &Kernel,
    count: usize,
    host: *const usize,
    device: *const usize,
    dims: &[u32; 3],
    _mappings: usize,
    queue: &Queue,
) {
    // SAFETY: these are libgomp's arguments.
    or_exit(|| unsafe { launch(kernel, count, [host, device], dims, Some(queue)) });
}

/// # Safety
///
/// The arguments are those that libgomp passed to one of the two `exec` functions.
unsafe fn launch(
    kernel: &Kernel,
    count: usize,
    [host, device]: [*const usize; 2],
    dims: &[u32; 3],
    queue: Option<&Queue>,
) -> Outcome<()> {
    let queues = &device_of(queue)?.queues;
    let launch = |array| openacc::exec(queues, kernel, array, (*dims).into(), queue);
    if gomp::get().release.uploads_arguments {
        return launch(Arguments::InBlock(device as u64));
    }
    // SAFETY: both are host arrays of `count` words. A value is passed as its own word.
    let word = |i| match unsafe { *device.add(i) } {
        // SAFETY: as above.
        0 => unsafe { *host.add(i) },
        address => address,
    };
    let bytes: SmallVec<[u8; 256]> = (0..count).flat_map(|i| word(i).to_ne_bytes()).collect();
    launch(Arguments::Apart(&bytes))
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_construct(index: c_int) -> *const Queue {
    let queue = guard(|| Ok(Arc::as_ptr(&plugin::get().device(index)?.queues.create())));
    queue.inspect_err(print).unwrap_or(null())
}

/// `fini_device` always follows, and deals with all queues under one deadline.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_destruct(_: *const Queue) -> bool {
    true
}

/// Polls a queue or waits for it. After fini there is nothing left to wait for, so the answer is
/// then `idle`.
fn unless_closed<T>(queue: &Queue, ask: fn(&Queue) -> Outcome<T>, idle: T) -> Outcome<T> {
    match device_of(Some(queue)).and_then(|_device| ask(queue)) {
        Err(Failure::Device(Error::Closed)) => Ok(idle),
        outcome => outcome,
    }
}

/// The answer is 1 for idle and 0 for busy. libgomp would take -1 for idle.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_test(queue: &Queue) -> c_int {
    match guard(|| unless_closed(queue, Queue::poll, true)) {
        Ok(is_idle) => is_idle.into(),
        Err(failure) if offmap_exit::is_forked() => {
            print(&failure);
            1
        }
        // Answering "busy" hands the failure to the wait that follows, or to the next test.
        Err(_) => 0,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_synchronize(queue: &Queue) -> bool {
    // A child has no work of its own, and may have inherited an exit handler that waits.
    offmap_exit::is_forked() || succeeds(|| unless_closed(queue, Queue::wait, ()))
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
    succeeds(|| {
        // SAFETY: libgomp's callbacks may run on any thread.
        unsafe { queue.defer(callback, data) };
        Ok(())
    });
}

/// Reads a handle of this thread's GPU, or returns null if it has none.
fn handle_of_gpu(read: fn(&Gpu) -> usize) -> *mut c_void {
    let handle = guard(|| Ok(device_of(None)?.context.engine.gpu().map_or(0, read)));
    handle.unwrap_or(0) as *mut c_void
}

/// The answer is a pointer to the `CUdevice`.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_cuda_get_current_device() -> *mut c_void {
    handle_of_gpu(|gpu| &raw const gpu.device as usize)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_cuda_get_current_context() -> *mut c_void {
    handle_of_gpu(|gpu| gpu.context)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_cuda_get_stream(queue: &Queue) -> *mut c_void {
    guard(|| Ok(queue.expose())).unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_cuda_set_stream(
    queue: &Queue,
    stream: *mut c_void,
) -> c_int {
    // SAFETY: the program keeps its stream while the queue uses it.
    succeeds(|| unsafe { queue.adopt(stream) }).into()
}
