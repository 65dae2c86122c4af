//! The functions of the HIP runtime, with their results as integers.
//!
//! `hip-runtime-sys` declares `hipError_t` as an enum, so receiving a code that is newer than the
//! crate would be undefined behaviour. Each function is therefore called through a pointer with
//! the signature that it has in C.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::hint::black_box;
use std::mem::transmute;

use hip_runtime_sys::{self as sys, hipError_t, hipEvent_t, hipStream_t};

use crate::error::{Error, Result};

/// A `hipError_t`.
pub type Code = c_int;

pub const OUT_OF_MEMORY: Code = hipError_t::hipErrorOutOfMemory as Code;
pub const NO_DEVICE: Code = hipError_t::hipErrorNoDevice as Code;
pub const CAPTURE_IMPLICIT: Code = hipError_t::hipErrorStreamCaptureImplicit as Code;
pub const NOT_READY: Code = hipError_t::hipErrorNotReady as Code;

/// Codes after which the device runs nothing more.
const STICKY: [hipError_t; 8] = [
    hipError_t::hipErrorDeinitialized,
    hipError_t::hipErrorPriorLaunchFailure,
    hipError_t::hipErrorECCNotCorrectable,
    hipError_t::hipErrorIllegalAddress,
    hipError_t::hipErrorLaunchTimeOut,
    hipError_t::hipErrorContextIsDestroyed,
    hipError_t::hipErrorAssert,
    hipError_t::hipErrorLaunchFailure,
];

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case)]
        pub unsafe fn $name($($argument: $type),*) -> Code {
            type Function<R> = unsafe extern "C" fn($($type),*) -> R;
            // Hidden from the optimiser, which would apply the enum's range to a direct call.
            let declared = black_box::<Function<hipError_t>>(sys::$name);
            // SAFETY: a C enum is returned as an integer, and the caller keeps HIP's contract.
            unsafe { transmute::<Function<hipError_t>, Function<Code>>(declared)($($argument),*) }
        }
    )*};
}

functions! {
    fn hipPeekAtLastError();
    fn hipGetLastError();
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipGetDevice(device: *mut c_int);
    fn hipSetDevice(device: c_int);
    fn hipMemGetInfo(free: *mut usize, total: *mut usize);
    fn hipMalloc(memory: *mut *mut c_void, bytes: usize);
    fn hipFree(memory: *mut c_void);
    fn hipHostMalloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn hipHostFree(memory: *mut c_void);
    fn hipHostGetFlags(flags: *mut c_uint, memory: *mut c_void);
    fn hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: c_uint);
    fn hipStreamDestroy(stream: hipStream_t);
    fn hipThreadExchangeStreamCaptureMode(mode: *mut sys::hipStreamCaptureMode);
    fn hipStreamIsCapturing(stream: hipStream_t, status: *mut sys::hipStreamCaptureStatus);
    fn hipStreamQuery(stream: hipStream_t);
    fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    fn hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
    fn hipEventDestroy(event: hipEvent_t);
    fn hipEventRecord(event: hipEvent_t, stream: hipStream_t);
    fn hipEventQuery(event: hipEvent_t);
    fn hipMemcpyHtoDAsync(to: *mut c_void, from: *mut c_void, len: usize, on: hipStream_t);
    fn hipMemcpyDtoHAsync(to: *mut c_void, from: *mut c_void, len: usize, on: hipStream_t);
    fn hipMemcpyDtoDAsync(to: *mut c_void, from: *mut c_void, len: usize, on: hipStream_t);
    fn hipMemsetD8Async(to: *mut c_void, value: u8, len: usize, on: hipStream_t);
}

/// Takes a failure of ours out of the thread's last error, where the caller's next
/// `hipGetLastError` would mistake it for its own.
pub fn acknowledge(code: Code) -> Code {
    // SAFETY: neither function has preconditions.
    unsafe {
        if code != 0 && hipPeekAtLastError() == code {
            hipGetLastError();
        }
    }
    code
}

/// Makes a call with this thread in the relaxed capture mode. In any other mode, a query, an
/// allocation or a free fails while some thread captures a graph, and invalidates that capture.
pub fn relaxed(call: impl FnOnce() -> Code) -> Code {
    let mut mode = sys::hipStreamCaptureMode::hipStreamCaptureModeRelaxed as c_uint;
    // SAFETY: the runtime reads and writes one C enum.
    let mut swap = || unsafe { hipThreadExchangeStreamCaptureMode((&raw mut mode).cast()) };
    swap();
    let code = call();
    swap();
    code
}

/// Turns the result of `call` into a value.
pub fn check(call: &'static str, code: Code) -> Result<()> {
    match acknowledge(code) {
        0 => Ok(()),
        _ if STICKY.iter().any(|sticky| *sticky as Code == code) => {
            Err(Error::fault(code, describe(code)))
        }
        _ => Err(Error::driver(call, code, describe(code))),
    }
}

#[cold]
fn describe(code: Code) -> String {
    type Function<A> = unsafe extern "C" fn(A) -> *const c_char;
    let declared = black_box::<Function<hipError_t>>(sys::hipGetErrorString);
    // SAFETY: a C enum is passed as an integer, and the runtime answers for any value.
    let text = unsafe { transmute::<Function<hipError_t>, Function<Code>>(declared)(code) };
    if text.is_null() {
        return format!("unknown HIP error {code}");
    }
    // SAFETY: the runtime returns a static string.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_string_lossy().into_owned()
}
