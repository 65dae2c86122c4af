//! NVIDIA GPUs, through the CUDA driver.

#[doc(hidden)]
pub mod context;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod driver;
#[cfg(feature = "cust")]
pub mod linked;

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use self::context::Context;
use self::driver::{Code, Driver, Handle};
use super::backend::{Backend, DevicePtr, RawEvent, RawStream};
use crate::error::{Error, Result};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;

/// The CUDA back end: one context on one GPU.
///
/// It opens `libcuda.so.1` at run time, so it builds with no toolkit and fails cleanly with no
/// driver. Every call leaves the thread's current context as it found it, and invalidates no graph
/// capture. If other code resets the context, as `cudaDeviceReset` does, the device faults.
#[derive(Debug)]
pub struct Cuda {
    context: Context,
    owner: Owner,
    /// A stream that never has work, or 0 before it is needed. Synchronising it returns at once,
    /// and like every synchronisation it delivers what kernels printed, which queries do not.
    flusher: AtomicUsize,
}

/// What the back end does with its context when it is dropped.
#[derive(Debug)]
enum Owner {
    /// It leaves the context alone.
    Caller,
    /// It releases its reference to this device's primary context.
    Primary(c_int),
    /// It destroys the context.
    Backend,
}

/// Calls the driver in the back end's context.
macro_rules! call {
    ($cuda:ident.$name:ident($($argument:expr),*)) => {
        $cuda.context.call(stringify!($name), || ($cuda.context.driver.$name)($($argument),*))
    };
}

impl Cuda {
    /// The number of GPUs. Fails if there is no working driver.
    pub fn device_count() -> Result<usize> {
        let (driver, mut count) = (Driver::installed()?, 0);
        // SAFETY: the driver writes one integer.
        let code = unsafe { (driver.cuDeviceGetCount)(&mut count) };
        driver.check("cuDeviceGetCount", code)?;
        Ok(count as usize)
    }

    /// The driver, and its `CUdevice` for this ordinal.
    fn find(ordinal: usize) -> Result<(&'static Driver, c_int)> {
        let count = Self::device_count()?;
        if ordinal >= count {
            let message = format!("there is no CUDA device {ordinal}: the driver has {count}");
            return Err(Error::Unavailable(message));
        }
        let (driver, mut device) = (Driver::installed()?, 0);
        // SAFETY: the driver writes one integer.
        let code = unsafe { (driver.cuDeviceGet)(&mut device, ordinal as c_int) };
        driver.check("cuDeviceGet", code).map(|()| (driver, device))
    }

    /// The GPU with this ordinal, in the primary context that the CUDA runtime also uses.
    pub fn new(ordinal: usize) -> Result<Self> {
        let (driver, device) = Self::find(ordinal)?;
        Self::retain_primary(driver, device)
    }

    fn retain_primary(driver: &'static Driver, device: c_int) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the driver writes one handle.
        let code =
            driver.relaxed(|| unsafe { (driver.cuDevicePrimaryCtxRetain)(&mut handle, device) });
        driver.check("cuDevicePrimaryCtxRetain", code)?;
        Ok(Self::over(
            Context::shared(driver, handle),
            Owner::Primary(device),
        ))
    }

    /// The GPU with this ordinal, in a new context of its own, which `cudaDeviceReset` leaves alone.
    pub fn with_own_context(ordinal: usize) -> Result<Self> {
        let ((driver, device), mut handle) = (Self::find(ordinal)?, 0);
        // SAFETY: the driver writes one handle.
        let code = driver.relaxed(|| unsafe { (driver.cuCtxCreate_v2)(&mut handle, 0, device) });
        driver.check("cuCtxCreate", code)?;
        // SAFETY: this undoes the push that creating a context implies.
        unsafe { (driver.cuCtxPopCurrent_v2)(&mut 0) };
        Ok(Self::over(Context::private(driver, handle), Owner::Backend))
    }

    /// Works in the caller's `CUcontext`, and leaves it alive.
    ///
    /// # Safety
    ///
    /// The context stays valid until the device's fini has returned, and for as long as any of
    /// its downloads or pinned buffers exists or another thread is inside one of its calls.
    pub unsafe fn from_context(context: *mut c_void) -> Result<Self> {
        if context.is_null() {
            return Err(Error::InvalidArgument("the CUDA context is null".into()));
        }
        let context = Context::shared(Driver::installed()?, context as Handle);
        Ok(Self::over(context, Owner::Caller))
    }

    /// Works in cust's context, through the driver that cust links. It holds a reference of its own
    /// to the context, so the two can be dropped in any order.
    #[cfg(feature = "cust")]
    pub fn from_cust(context: &cust::context::Context) -> Result<Self> {
        let (driver, mut device) = (linked::linked_driver()?, 0);
        let context = Context::shared(driver, context.as_raw() as Handle);
        // SAFETY: the driver writes one integer.
        context.call("cuCtxGetDevice", || unsafe {
            (driver.cuCtxGetDevice)(&mut device)
        })?;
        // This is the same context, because cust's is always the primary one.
        Self::retain_primary(driver, device)
    }

    fn over(context: Context, owner: Owner) -> Self {
        Self {
            context,
            owner,
            flusher: AtomicUsize::new(0),
        }
    }

    /// The ordinal of the context's GPU.
    pub fn ordinal(&self) -> Result<usize> {
        let mut device = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(self.cuCtxGetDevice(&mut device)) }?;
        Ok(device as usize)
    }

    /// The `CUcontext`.
    pub fn context(&self) -> *mut c_void {
        self.context.handle as *mut c_void
    }

    /// For a plugin's own calls to the driver.
    #[doc(hidden)]
    pub fn call_context(&self) -> Context {
        self.context
    }

    /// Makes a call that asks whether work is done. Drivers keep adding codes for faults, so a failure
    /// with another code is also a fault if a stream that never has work cannot be queried either.
    fn query(&self, name: &'static str, query: impl FnOnce(&Driver) -> Code) -> Result<bool> {
        let mut done = true;
        let asked = self
            .context
            .call(name, || match query(self.context.driver) {
                driver::NOT_READY => {
                    done = false;
                    0
                }
                code => code,
            });
        // SAFETY: the stream lives until `close`.
        let ask_again = |stream| unsafe { call!(self.cuStreamQuery(stream)) };
        match asked {
            Err(Error::Driver { code, message, .. })
                if self.flusher().and_then(ask_again).is_err() =>
            {
                Err(Error::fault(code, message))
            }
            _ => asked.map(|()| done),
        }
    }

    /// Free and total bytes.
    fn memory(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two sizes.
        unsafe { call!(self.cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok((free as u64, total as u64))
    }

    fn flusher(&self) -> Result<Handle> {
        let known = self.flusher.load(Ordering::Acquire);
        if known != 0 {
            return Ok(known);
        }
        let new = self.create_stream(false)?;
        match (self.flusher).compare_exchange(0, new.0, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => Ok(new.0),
            // SAFETY: no other thread has seen the new stream.
            Err(winner) => unsafe { self.destroy_stream(new) }.map(|()| winner),
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let driver = self.context.driver;
        // SAFETY: this balances the call that gave the context, which nothing uses any more.
        driver.relaxed(|| unsafe {
            match self.owner {
                Owner::Caller => 0,
                Owner::Primary(device) => (driver.cuDevicePrimaryCtxRelease_v2)(device),
                Owner::Backend => (driver.cuCtxDestroy_v2)(self.context.handle),
            }
        });
    }
}

// SAFETY: the trait asks for CUDA's own guarantees about streams, events and allocations.
unsafe impl Backend for Cuda {
    fn name(&self) -> &str {
        "cuda"
    }

    fn total_memory(&self) -> Result<u64> {
        Ok(self.memory()?.1)
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.memory()?.0)
    }

    fn alloc(&self, bytes: u64) -> Result<Option<DevicePtr>> {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        match unsafe { call!(self.cuMemAlloc_v2(&mut address, bytes as usize)) } {
            Err(Error::Driver { code, .. }) if code == driver::OUT_OF_MEMORY => Ok(None),
            result => result.map(|()| Some(address)),
        }
    }

    unsafe fn free(&self, address: DevicePtr, _bytes: u64) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuMemFree_v2(address)) }
    }

    fn page_size(&self) -> u64 {
        // The granularity of `cuMemAlloc`, as measured on an H200.
        2 << 20
    }

    fn kernels_reach_staging(&self) -> bool {
        // With unified addressing, which every 64-bit process has, `cuMemHostAlloc` maps its memory
        // into the device at the same address.
        true
    }

    fn alloc_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut memory = ptr::null_mut();
        // SAFETY: the driver writes one pointer.
        unsafe { call!(self.cuMemHostAlloc(&mut memory, bytes, 0)) }?;
        NonNull::new(memory.cast()).ok_or_else(|| Error::driver("cuMemHostAlloc", 0, "no memory"))
    }

    unsafe fn free_staging(&self, memory: NonNull<u8>, _bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuMemFreeHost(memory.as_ptr().cast())) }
    }

    fn is_pinned(&self, host: *const u8) -> bool {
        let (mut which, mut kind) = (POINTER_ATTRIBUTE_MEMORY_TYPE, 0_u32);
        let mut out = (&raw mut kind).cast();
        // SAFETY: the driver writes one `unsigned`, which stays 0 for memory it does not know.
        let asked =
            unsafe { call!(self.cuPointerGetAttributes(1, &mut which, &mut out, host as u64)) };
        asked.is_ok() && kind != 0
    }

    fn means_shutdown(&self, fault: &Error) -> bool {
        // These are `CUDA_ERROR_DEINITIALIZED` and `CUDA_ERROR_CONTEXT_IS_DESTROYED`.
        matches!(fault, Error::Fault { code: 4 | 709, .. })
    }

    fn queues_heap_uploads(&self) -> bool {
        true
    }

    fn create_stream(&self, blocking: bool) -> Result<RawStream> {
        let (mut stream, flags) = (0, if blocking { 0 } else { STREAM_NON_BLOCKING });
        // SAFETY: the driver writes one handle.
        unsafe { call!(self.cuStreamCreate(&mut stream, flags)) }?;
        Ok(RawStream(stream))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuStreamDestroy_v2(stream.0)) }
    }

    fn default_stream(&self) -> Option<RawStream> {
        Some(RawStream(0))
    }

    fn queue_depth(&self) -> Option<usize> {
        // Undocumented. Driver 580 blocks the 1023rd kernel or copy queued on a stream.
        Some(1000)
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let mut is_capturing = false;
        self.context.call("cuStreamIsCapturing", || {
            // SAFETY: by the trait's contract.
            is_capturing = unsafe { self.context.driver.is_capturing(stream.0) };
            0
        })?;
        Ok(is_capturing)
    }

    unsafe fn stream_idle(&self, stream: RawStream) -> Result<Option<bool>> {
        // SAFETY: by the trait's contract.
        self.query("cuStreamQuery", |driver| unsafe {
            (driver.cuStreamQuery)(stream.0)
        })
        .map(Some)
    }

    unsafe fn stream_wait(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuStreamWaitEvent(stream.0, event.0, 0)) }
    }

    fn create_event(&self) -> Result<RawEvent> {
        let mut event = 0;
        // SAFETY: the driver writes one handle.
        unsafe { call!(self.cuEventCreate(&mut event, EVENT_DISABLE_TIMING)) }?;
        Ok(RawEvent(event))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuEventDestroy_v2(event.0)) }
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuEventRecord(event.0, stream.0)) }
    }

    unsafe fn record_all_work(&self, event: RawEvent) -> Result<bool> {
        let Some(newer) = &*driver::CUDA_12_5 else {
            return Ok(false);
        };
        // SAFETY: by the trait's contract.
        let record = || unsafe { (newer.cuCtxRecordEvent)(self.context.handle, event.0) };
        self.context.call("cuCtxRecordEvent", record).map(|()| true)
    }

    unsafe fn event_done(&self, event: RawEvent) -> Result<bool> {
        // SAFETY: by the trait's contract.
        self.query("cuEventQuery", |driver| unsafe {
            (driver.cuEventQuery)(event.0)
        })
    }

    fn flush_output(&self) -> Result<()> {
        let stream = self.flusher()?;
        // SAFETY: the stream lives until `close`.
        unsafe { call!(self.cuStreamSynchronize(stream)) }
    }

    unsafe fn upload(&self, on: RawStream, to: u64, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuMemcpyHtoDAsync_v2(to, from.cast(), len, on.0)) }
    }

    unsafe fn download(&self, on: RawStream, to: *mut u8, from: u64, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuMemcpyDtoHAsync_v2(to.cast(), from, len, on.0)) }
    }

    unsafe fn download_and_wait(
        &self,
        on: RawStream,
        to: *mut u8,
        from: u64,
        len: usize,
    ) -> Result<bool> {
        // SAFETY: by the trait's contract.
        unsafe {
            self.download(on, to, from, len)?;
            call!(self.cuStreamSynchronize(on.0)).map(|()| true)
        }
    }

    unsafe fn copy(&self, on: RawStream, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuMemcpyDtoDAsync_v2(to, from, len, on.0)) }
    }

    unsafe fn fill(&self, on: RawStream, to: u64, value: u8, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.cuMemsetD8Async(to, value, len, on.0)) }
    }

    unsafe fn close(&self) {
        match self.flusher.swap(0, Ordering::AcqRel) {
            0 => {}
            // SAFETY: the stream is ours and idle, and the swap hands it out once.
            stream => drop(unsafe { self.destroy_stream(RawStream(stream)) }),
        }
    }
}
