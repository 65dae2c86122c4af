//! A GPU's context and properties. The other files of this folder add its operations.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use offmap::Error;
use offmap::backend::cuda::Cuda;
use offmap::backend::cuda::context::Context;
use offmap::backend::cuda::driver::{self, Code, Driver, Handle};

use super::api::{Api, api, attribute, call};
use crate::error::Outcome;
use crate::gomp;
use crate::sys::lock;

const CLOCK_RATE_KHZ: c_int = 13;
pub const MULTIPROCESSORS: c_int = 16;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const REGISTERS_PER_MULTIPROCESSOR: c_int = 82;
const STACK_SIZE: c_int = 0;
const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;
const LOW_LATENCY_POOL: u32 = 8 << 10;

pub struct Gpu {
    pub(super) driver: &'static Driver,
    pub(super) api: &'static Api,
    /// The `CUdevice`. Programs are given its address.
    pub device: c_int,
    pub context: Handle,
    calls: Context,
    /// Whether the program made the context current, rather than the plugin.
    adopted: bool,
    pub name: CString,
    pub driver_version: CString,
    pub(super) clock_khz: u32,
    pub(super) multiprocessors: u32,
    /// The major part of its compute capability.
    pub(super) compute_major: u32,
    pub(super) registers_per_multiprocessor: u32,
    /// The dynamic shared memory of an OpenMP kernel.
    pub(super) shared_bytes: u32,
    /// The address of the in-kernel heap's arena, once an image has needed it.
    pub(super) arena: AtomicU64,
    /// The words by which kernels say that their memory ran out, once an image has needed them.
    pub(super) alarms: AtomicPtr<c_void>,
    /// A stream that waits for no other.
    pub(super) side_stream: Handle,
}

impl Gpu {
    /// Adopts the thread's context if it is on this GPU. Otherwise it makes one, as GCC's plugin does,
    /// because `cudaDeviceReset` would destroy the program's mappings with the primary context.
    pub fn open(index: usize, heap_bytes: Option<u64>) -> Outcome<(Cuda, Self)> {
        let (driver, api) = (Driver::installed()?, api()?);
        let (mut device, mut current, mut current_device) = (0, 0, -1);
        // SAFETY: each call writes one value.
        unsafe {
            let code = (driver.cuDeviceGet)(&mut device, index as c_int);
            driver.check("cuDeviceGet", code)?;
            driver.check("cuCtxGetCurrent", (driver.cuCtxGetCurrent)(&mut current))?;
            // A context that was destroyed or reset stays current, and still names its device.
            if current != 0
                && (driver.cuCtxGetDevice)(&mut current_device) == 0
                && (driver.cuMemGetInfo_v2)(&mut 0, &mut 0) != 0
            {
                current_device = -1;
            }
        }
        let adopted = current_device == device;
        let backend = if adopted {
            // SAFETY: a program that lends its context keeps it until it shuts the device down.
            unsafe { Cuda::from_context(current as *mut c_void) }?
        } else {
            Cuda::with_own_context(index)?
        };
        let attribute = |which| attribute(device, which).map(|value| value.max(1));
        let (mut name, mut version) = ([0_u8; 256], 0);
        // SAFETY: the driver writes at most the length given, and one integer.
        unsafe {
            let code = (api.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, device);
            driver.check("cuDeviceGetName", code)?;
            driver.check("cuDriverGetVersion", (api.cuDriverGetVersion)(&mut version))?;
        }
        let version = format!("CUDA Driver {}.{}", version / 1000, version % 1000 / 10);
        let pool = || size_from_env("GOMP_NVPTX_LOWLAT_POOL").unwrap_or(LOW_LATENCY_POOL);
        let has_pool = gomp::get().release.has_low_latency_pool;
        let shared_bytes = if has_pool { pool() } else { 0 };
        let mut gpu = Self {
            driver,
            api,
            device,
            context: backend.context() as Handle,
            calls: backend.call_context(),
            adopted,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().into(),
            driver_version: CString::new(version).unwrap_or_default(),
            clock_khz: attribute(CLOCK_RATE_KHZ)?,
            compute_major: attribute(COMPUTE_CAPABILITY_MAJOR)?,
            multiprocessors: attribute(MULTIPROCESSORS)?,
            registers_per_multiprocessor: attribute(REGISTERS_PER_MULTIPROCESSOR)?,
            shared_bytes,
            arena: AtomicU64::new(0),
            alarms: AtomicPtr::default(),
            side_stream: 0,
        };
        gpu.attach_thread()?;
        let stack = size_from_env("GOMP_NVPTX_NATIVE_GPU_THREAD_STACK_SIZE").unwrap_or(0);
        heap_bytes.map(|bytes| gpu.size_heap(bytes)).transpose()?;
        let mut stream = 0;
        // SAFETY: the first call takes no pointer, and the second writes one handle.
        unsafe {
            if stack != 0 {
                call!(gpu.api.cuCtxSetLimit(STACK_SIZE, stack as usize))?;
            }
            call!(gpu.driver.cuStreamCreate(&mut stream, STREAM_NON_BLOCKING))?;
        }
        gpu.side_stream = stream;
        Ok((backend, gpu))
    }

    /// The GPU's UUID as GCC's plugin spells it, with one hyphen fewer than is usual.
    pub fn unique_id(&self) -> Option<String> {
        type GetUuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> Code;
        // The newer one tells the instances of a partitioned GPU apart.
        let found =
            driver::symbol("cuDeviceGetUuid_v2").or_else(|| driver::symbol("cuDeviceGetUuid"))?;
        let mut uuid = [0; 16];
        // SAFETY: both have that signature, and write one UUID.
        let code = unsafe {
            std::mem::transmute::<*mut c_void, GetUuid>(found.as_ptr())(&mut uuid, self.device)
        };
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let groups = ["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..]];
        (code == 0).then(|| groups.join("-"))
    }

    /// Makes the context current, unless the program has another on this GPU.
    pub fn attach_thread(&self) -> Outcome<()> {
        self.calls.check()?;
        let (current, mut device) = (self.calls.current()?, -1);
        if current == self.context {
            return Ok(());
        }
        // SAFETY: the driver writes one integer.
        let is_known = current != 0 && unsafe { (self.driver.cuCtxGetDevice)(&mut device) } == 0;
        if is_known && device == self.device {
            match self.follow_current_context() {
                Err(Error::Fault {
                    code: driver::CONTEXT_IS_DESTROYED,
                    ..
                }) => {}
                // A fault in the program's own context is not a fault of this device.
                Err(Error::Fault { .. }) => return Ok(()),
                followed => return Ok(followed?),
            }
        }
        // SAFETY: the context is valid while the device is.
        let code = unsafe { (self.api.cuCtxSetCurrent)(self.context) };
        Ok(self.driver.check("cuCtxSetCurrent", code)?)
    }

    /// Makes later work wait for the default stream of the thread's current context. A program that
    /// calls `cudaSetDevice` after the device has started runs its own kernels there, and expects a
    /// later region or copy to see their results.
    fn follow_current_context(&self) -> offmap::Result<()> {
        let (driver, mut event) = (self.driver, 0);
        // SAFETY: these calls are on the default stream of the current context and on a new event.
        unsafe {
            if driver.is_capturing(0) {
                return Ok(());
            }
            match driver.relaxed(|| (driver.cuStreamQuery)(0)) {
                driver::NOT_READY => {}
                code => return driver.check("cuStreamQuery", code),
            }
            driver.check(
                "cuEventCreate",
                (driver.cuEventCreate)(&mut event, EVENT_DISABLE_TIMING),
            )?;
            let recorded = driver.check("cuEventRecord", (driver.cuEventRecord)(event, 0));
            let waited = recorded.and_then(|()| call!(self.driver.cuStreamWaitEvent(0, event, 0)));
            (driver.cuEventDestroy_v2)(event);
            waited
        }
    }

    /// Undoes `attach_thread` at shutdown. A context that the program lent stays current.
    pub fn leave_thread(&self) {
        if !self.adopted && self.calls.current() == Ok(self.context) {
            // SAFETY: this only pops the thread's context.
            unsafe { (self.api.cuCtxSetCurrent)(0) };
        }
    }

    /// Makes a driver call in the GPU's context.
    pub(super) fn call(
        &self,
        name: &'static str,
        call: impl FnOnce() -> Code,
    ) -> offmap::Result<()> {
        lock::debug_assert_none_held();
        self.calls.call(name, call)
    }

    /// Whether the legacy default stream, and so every blocking stream, has no work left.
    pub fn is_default_stream_idle(&self) -> bool {
        const LEGACY_STREAM: Handle = 1;
        // SAFETY: every context has this stream.
        let query = || unsafe {
            match self.driver.is_capturing(LEGACY_STREAM) {
                true => driver::NOT_READY,
                false => (self.driver.cuStreamQuery)(LEGACY_STREAM),
            }
        };
        self.call("cuStreamQuery", query).is_ok()
    }

    /// Delivers what completed kernels printed, which synchronising any stream does.
    pub fn flush_output(&self) -> Outcome<()> {
        // SAFETY: the stream lives until `close`.
        Ok(unsafe { call!(self.driver.cuStreamSynchronize(self.side_stream)) }?)
    }

    pub fn close(&self) {
        let arena = self.arena.swap(0, Ordering::AcqRel);
        let alarms = self.alarms.swap(std::ptr::null_mut(), Ordering::AcqRel);
        // SAFETY: no work is left, and a device is closed once.
        unsafe {
            (arena != 0).then(|| call!(self.driver.cuMemFree_v2(arena)));
            (!alarms.is_null()).then(|| call!(self.driver.cuMemFreeHost(alarms)));
            let _ = call!(self.driver.cuStreamDestroy_v2(self.side_stream));
        }
    }
}

/// Reads one of the variables of GCC's plugin. As there, a bad value is named and ignored.
fn size_from_env(name: &str) -> Option<u32> {
    let bytes = offmap::parse::size(&std::env::var(name).ok()?).ok();
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
    if bytes.is_none() {
        gomp::get().error(format_args!("Error parsing {name}"));
    }
    bytes
}
