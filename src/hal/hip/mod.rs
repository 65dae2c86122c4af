//! AMD GPUs, through the HIP runtime. Needs the `hip` feature.

mod runtime;

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use hip_runtime_sys as sys;

use self::runtime::{Code, acknowledge, check};
use super::backend::{Backend, DevicePtr, RawEvent, RawStream};
use crate::error::{Error, Result};

/// The HIP back end: one GPU, shared with any other HIP code in the process.
///
/// A [`RawStream`] is a `hipStream_t`. Every call leaves the thread's current device as it found
/// it, and leaves no error of its own for `hipGetLastError`.
///
/// It has not run on AMD hardware.
#[derive(Debug)]
pub struct Hip {
    ordinal: c_int,
}

/// Calls the runtime with the back end's device current.
macro_rules! call {
    ($hip:ident.$name:ident($($argument:expr),*)) => {
        $hip.call(stringify!($name), || runtime::$name($($argument),*))
    };
}

impl Hip {
    /// The number of GPUs, which is 0 on a machine without one.
    pub fn device_count() -> Result<usize> {
        let mut count = 0;
        // SAFETY: the runtime writes one integer.
        match acknowledge(unsafe { runtime::hipGetDeviceCount(&mut count) }) {
            runtime::NO_DEVICE => Ok(0),
            code => check("hipGetDeviceCount", code).map(|()| count as usize),
        }
    }

    /// The GPU with this ordinal.
    pub fn new(ordinal: usize) -> Result<Self> {
        let count = Self::device_count()?;
        if ordinal >= count {
            let message = format!("there is no HIP device {ordinal}: the runtime has {count}");
            return Err(Error::Unavailable(message));
        }
        Ok(Self {
            ordinal: ordinal as c_int,
        })
    }

    fn call(&self, name: &'static str, call: impl FnOnce() -> Code) -> Result<()> {
        let mut current = 0;
        // SAFETY: the runtime writes one integer.
        let code = unsafe { runtime::hipGetDevice(&mut current) };
        check("hipGetDevice", code)?;
        if current == self.ordinal {
            return check(name, runtime::relaxed(call));
        }
        // SAFETY: the runtime checks the ordinal.
        let code = unsafe { runtime::hipSetDevice(self.ordinal) };
        check("hipSetDevice", code)?;
        scopeguard::defer! {
            // SAFETY: as above.
            acknowledge(unsafe { runtime::hipSetDevice(current) });
        }
        check(name, runtime::relaxed(call))
    }

    fn query(&self, name: &'static str, query: impl FnOnce() -> Code) -> Result<bool> {
        let mut done = true;
        self.call(name, || match acknowledge(query()) {
            runtime::NOT_READY => {
                done = false;
                0
            }
            code => code,
        })?;
        Ok(done)
    }

    /// Free and total bytes.
    fn memory(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the runtime writes two sizes.
        unsafe { call!(self.hipMemGetInfo(&mut free, &mut total)) }?;
        Ok((free as u64, total as u64))
    }
}

// SAFETY: the trait asks for HIP's own guarantees about streams, events and allocations.
unsafe impl Backend for Hip {
    fn name(&self) -> &str {
        "hip"
    }

    fn total_memory(&self) -> Result<u64> {
        Ok(self.memory()?.1)
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.memory()?.0)
    }

    fn alloc(&self, bytes: u64) -> Result<Option<DevicePtr>> {
        let mut memory = ptr::null_mut();
        // SAFETY: the runtime writes one pointer.
        match unsafe { call!(self.hipMalloc(&mut memory, bytes as usize)) } {
            Err(Error::Driver { code, .. }) if code == runtime::OUT_OF_MEMORY => Ok(None),
            result => result.map(|()| Some(memory as DevicePtr)),
        }
    }

    unsafe fn free(&self, address: DevicePtr, _bytes: u64) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipFree(address as _)) }
    }

    fn page_size(&self) -> u64 {
        // This is CUDA's figure. It has not been measured on an AMD GPU.
        2 << 20
    }

    fn kernels_reach_staging(&self) -> bool {
        // `hipHostMalloc` maps its memory into the device at the same address.
        true
    }

    fn alloc_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut memory = ptr::null_mut();
        // SAFETY: the runtime writes one pointer.
        unsafe { call!(self.hipHostMalloc(&mut memory, bytes, sys::hipHostMallocDefault)) }?;
        NonNull::new(memory.cast()).ok_or_else(|| Error::driver("hipHostMalloc", 0, "no memory"))
    }

    unsafe fn free_staging(&self, memory: NonNull<u8>, _bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipHostFree(memory.as_ptr().cast())) }
    }

    fn is_pinned(&self, host: *const u8) -> bool {
        // `hipPointerGetAttributes` would do, but HIP 6 renumbered the memory types that it gives.
        // SAFETY: the runtime writes one `unsigned`, and only looks the address up.
        acknowledge(unsafe { runtime::hipHostGetFlags(&mut 0, host as _) }) == 0
    }

    fn create_stream(&self, blocking: bool) -> Result<RawStream> {
        let flags = match blocking {
            true => sys::hipStreamDefault,
            false => sys::hipStreamNonBlocking,
        };
        let mut stream = ptr::null_mut();
        // SAFETY: the runtime writes one handle.
        unsafe { call!(self.hipStreamCreateWithFlags(&mut stream, flags)) }?;
        Ok(RawStream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipStreamDestroy(stream.0 as _)) }
    }

    fn default_stream(&self) -> Option<RawStream> {
        Some(RawStream(0))
    }

    fn queue_depth(&self) -> Option<usize> {
        // HIP documents no limit, but an HSA queue is a ring of fixed size. This is CUDA's figure.
        Some(1000)
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let mut status = 0_u32;
        // SAFETY: by the trait's contract, and the runtime writes one C enum.
        match unsafe { call!(self.hipStreamIsCapturing(stream.0 as _, (&raw mut status).cast())) } {
            Err(Error::Driver { code, .. }) if code == runtime::CAPTURE_IMPLICIT => Ok(true),
            result => result.map(|()| status != 0),
        }
    }

    unsafe fn stream_idle(&self, stream: RawStream) -> Result<Option<bool>> {
        // SAFETY: by the trait's contract.
        self.query("hipStreamQuery", || unsafe {
            runtime::hipStreamQuery(stream.0 as _)
        })
        .map(Some)
    }

    unsafe fn stream_wait(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipStreamWaitEvent(stream.0 as _, event.0 as _, 0)) }
    }

    fn create_event(&self) -> Result<RawEvent> {
        // Without the release to the system, an event need not make writes to non-coherent pinned
        // memory visible to the host.
        let flags = sys::hipEventDisableTiming | sys::hipEventReleaseToSystem;
        let mut event = ptr::null_mut();
        // SAFETY: the runtime writes one handle.
        unsafe { call!(self.hipEventCreateWithFlags(&mut event, flags)) }?;
        Ok(RawEvent(event as usize))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipEventDestroy(event.0 as _)) }
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        // SAFETY: by the trait's contract, which rules out recording an event that is still
        // pending. HIP leaves that undefined.
        unsafe { call!(self.hipEventRecord(event.0 as _, stream.0 as _)) }
    }

    unsafe fn event_done(&self, event: RawEvent) -> Result<bool> {
        // SAFETY: by the trait's contract.
        self.query("hipEventQuery", || unsafe {
            runtime::hipEventQuery(event.0 as _)
        })
    }

    unsafe fn upload(&self, on: RawStream, to: u64, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract. The source is only read, whatever its type says.
        unsafe { call!(self.hipMemcpyHtoDAsync(to as _, from as _, len, on.0 as _)) }
    }

    unsafe fn download(&self, on: RawStream, to: *mut u8, from: u64, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipMemcpyDtoHAsync(to.cast(), from as _, len, on.0 as _)) }
    }

    unsafe fn copy(&self, on: RawStream, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipMemcpyDtoDAsync(to as _, from as _, len, on.0 as _)) }
    }

    unsafe fn fill(&self, on: RawStream, to: u64, value: u8, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.hipMemsetD8Async(to as _, value, len, on.0 as _)) }
    }
}
