//! The driver that cust links, for use in place of the one that is opened at run time.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::driver::{self, Driver};
use crate::error::{Error, Result};

/// The address of a function in the driver that cust links.
///
/// Only the address is taken from cust. Its declarations return an enum that lacks the newer result
/// codes, and receiving one of those would be undefined behaviour.
fn linked_symbol(name: &str) -> Option<NonNull<c_void>> {
    macro_rules! among {
        ($($function:ident)*) => {
            match name {
                $(stringify!($function) => NonNull::new(cust::sys::$function as *mut c_void),)*
                _ => None,
            }
        };
    }
    among! {
        cuInit cuGetErrorString cuDeviceGetCount cuDeviceGet cuDevicePrimaryCtxRetain
        cuDevicePrimaryCtxRelease_v2 cuCtxGetCurrent cuCtxGetDevice cuCtxPushCurrent_v2
        cuCtxPopCurrent_v2 cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
        cuPointerGetAttributes cuStreamCreate cuStreamDestroy_v2 cuStreamGetCtx cuStreamQuery
        cuStreamSynchronize cuStreamWaitEvent cuEventCreate cuEventDestroy_v2 cuEventRecord
        cuEventQuery cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemsetD8Async
        cuCtxCreate_v2 cuCtxDestroy_v2 cuThreadExchangeStreamCaptureMode cuStreamIsCapturing
    }
}

pub fn linked_driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    // SAFETY: a linked library stays loaded for as long as this code does.
    let resolve = || unsafe { Driver::resolve(linked_symbol) }.map_err(driver::too_old);
    DRIVER.get_or_init(resolve).as_ref().map_err(Error::clone)
}
