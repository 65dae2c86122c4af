//! The driver's entry points and error codes, and what can be asked before a GPU is opened.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use offmap::Error;
use offmap::backend::cuda::Cuda;
use offmap::backend::cuda::driver::{self, Code, Driver, Handle};

pub const INVALID_VALUE: Code = 1;
pub const NOT_FOUND: Code = 500;

offmap::cuda_table! {
    /// The entry points that the plugin needs beyond the back end's.
    pub struct Api {
        fn cuDriverGetVersion(*mut c_int);
        fn cuDeviceGetName(*mut c_char, c_int, c_int);
        fn cuDeviceGetAttribute(*mut c_int, c_int, c_int);
        fn cuCtxSetCurrent(Handle);
        fn cuMemGetAddressRange_v2(*mut u64, *mut usize, u64);
        fn cuMemcpyDtoH_v2(*mut c_void, u64, usize);
        fn cuMemcpy3DAsync_v2(*const c_void, Handle);
        fn cuMemAllocManaged(*mut u64, usize, c_uint);
        fn cuCtxSetLimit(c_int, usize);
        fn cuLinkCreate_v2(c_uint, *mut c_int, *mut usize, *mut Handle);
        fn cuLinkAddData_v2(Handle, c_int, *const u8, usize, *const c_char, c_uint, *mut c_int, *mut usize);
        fn cuLinkComplete(Handle, *mut *const c_void, *mut usize);
        fn cuLinkDestroy(Handle);
        fn cuModuleLoadData(*mut Handle, *const c_void);
        fn cuModuleUnload(Handle);
        fn cuModuleGetFunction(*mut Handle, Handle, *const c_char);
        fn cuModuleGetGlobal_v2(*mut u64, *mut usize, Handle, *const c_char);
        fn cuFuncGetAttribute(*mut c_int, c_int, Handle);
        fn cuOccupancyMaxPotentialBlockSize(*mut c_int, *mut c_int, Handle, usize, usize, c_int);
        fn cuEventElapsedTime(*mut f32, Handle, Handle);
        fn cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void);
    }
}

/// Calls an entry point of `$gpu.$table` in the GPU's context.
macro_rules! call {
    ($gpu:ident.$table:ident.$name:ident($($argument:expr),* $(,)?)) => {
        $gpu.call(stringify!($name), || ($gpu.$table.$name)($($argument),*))
    };
}
pub(super) use call;

/// The number of GPUs, or why there is none.
pub fn device_count() -> offmap::Result<usize> {
    match Cuda::device_count()? {
        0 => Err(Error::Unavailable("the CUDA driver has no device".into())),
        count => api().map(|_| count),
    }
}

pub fn api() -> offmap::Result<&'static Api> {
    static API: OnceLock<offmap::Result<Api>> = OnceLock::new();
    // SAFETY: `symbol` reads the driver, which is never closed.
    let api = API.get_or_init(|| unsafe { Api::resolve(driver::symbol) }.map_err(driver::too_old));
    api.as_ref().map_err(Error::clone)
}

/// Whether a call succeeded. A failure with one of the `expected` codes is not an error.
pub fn succeeded(result: offmap::Result<()>, expected: &[Code]) -> offmap::Result<bool> {
    match result {
        Err(Error::Driver { code, .. }) if expected.contains(&code) => Ok(false),
        other => other.map(|()| true),
    }
}

/// One of a GPU's `CUdevice_attribute` values.
pub fn attribute(device: c_int, which: c_int) -> offmap::Result<u32> {
    let mut value = 0;
    // SAFETY: the driver writes one integer.
    let code = unsafe { (api()?.cuDeviceGetAttribute)(&mut value, which, device) };
    Driver::installed()?.check("cuDeviceGetAttribute", code)?;
    Ok(value as u32)
}

/// Whether a GPU's kernels can use all of the program's memory. A `CUdevice` is its ordinal.
pub fn reaches_pageable_memory(index: usize) -> bool {
    const PAGEABLE_MEMORY_ACCESS: c_int = 88;
    attribute(index as c_int, PAGEABLE_MEMORY_ACCESS).is_ok_and(|value| value != 0)
}
