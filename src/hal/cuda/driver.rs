//! The table of CUDA driver entry points that the back end is written over.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{LazyLock, OnceLock};

use crate::error::{Error, Result};

/// A `CUresult`. It is read as an integer because drivers keep adding codes.
pub type Code = c_int;
/// A `CUcontext`, `CUstream`, `CUevent` or other opaque pointer of the driver's.
pub type Handle = usize;

pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_READY: Code = 600;
pub const CONTEXT_IS_DESTROYED: Code = 709;
const STREAM_CAPTURE_IMPLICIT: Code = 906;
const CAPTURE_MODE_RELAXED: c_uint = 2;

/// Codes after which the context runs nothing more: the driver has shut down, the context is
/// gone, the hardware failed, or a kernel did.
fn is_sticky(code: Code) -> bool {
    matches!(
        code,
        4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721
    )
}

/// Declares a table of entry points that return a [`Code`], each a field named for its symbol.
#[doc(hidden)]
#[macro_export]
macro_rules! cuda_table {
    ($(#[$meta:meta])* $visibility:vis struct $table:ident {
        $(fn $name:ident($($argument:ty),* $(,)?);)*
    }) => {
        $(#[$meta])*
        #[allow(non_snake_case, missing_docs)]
        #[derive(Debug)]
        $visibility struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> ::std::ffi::c_int,)*
        }

        impl $table {
            /// Fills the table, or names the first symbol that `find` does not know.
            ///
            /// # Safety
            ///
            /// `find` gives the driver's function of each name, valid for the rest of the process.
            pub unsafe fn resolve(
                find: impl Fn(&str) -> Option<::std::ptr::NonNull<::std::ffi::c_void>>,
            ) -> ::std::result::Result<Self, &'static str> {
                Ok(Self {$(
                    $name: {
                        let address = find(stringify!($name)).ok_or(stringify!($name))?;
                        // SAFETY: the signature is the one that `cuda.h` gives this name.
                        unsafe {
                            ::std::mem::transmute::<
                                ::std::ptr::NonNull<::std::ffi::c_void>,
                                unsafe extern "C" fn($($argument),*) -> ::std::ffi::c_int,
                            >(address)
                        }
                    },
                )*})
            }
        }
    };
}

cuda_table! {
    /// The entry points that the back end needs.
    pub struct Driver {
        fn cuInit(c_uint);
        fn cuGetErrorString(Code, *mut *const c_char);
        fn cuDeviceGetCount(*mut c_int);
        fn cuDeviceGet(*mut c_int, c_int);
        fn cuDevicePrimaryCtxRetain(*mut Handle, c_int);
        fn cuDevicePrimaryCtxRelease_v2(c_int);
        fn cuCtxCreate_v2(*mut Handle, c_uint, c_int);
        fn cuCtxDestroy_v2(Handle);
        fn cuCtxGetCurrent(*mut Handle);
        fn cuCtxGetDevice(*mut c_int);
        fn cuCtxPushCurrent_v2(Handle);
        fn cuCtxPopCurrent_v2(*mut Handle);
        fn cuMemGetInfo_v2(*mut usize, *mut usize);
        fn cuMemAlloc_v2(*mut u64, usize);
        fn cuMemFree_v2(u64);
        fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        fn cuMemFreeHost(*mut c_void);
        fn cuPointerGetAttributes(c_uint, *mut c_int, *mut *mut c_void, u64);
        fn cuStreamCreate(*mut Handle, c_uint);
        fn cuStreamDestroy_v2(Handle);
        fn cuStreamGetCtx(Handle, *mut Handle);
        fn cuThreadExchangeStreamCaptureMode(*mut c_uint);
        fn cuStreamIsCapturing(Handle, *mut c_uint);
        fn cuStreamQuery(Handle);
        fn cuStreamSynchronize(Handle);
        fn cuStreamWaitEvent(Handle, Handle, c_uint);
        fn cuEventCreate(*mut Handle, c_uint);
        fn cuEventDestroy_v2(Handle);
        fn cuEventRecord(Handle, Handle);
        fn cuEventQuery(Handle);
        fn cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
        fn cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
        fn cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
        fn cuMemsetD8Async(u64, u8, usize, Handle);
    }
}

cuda_table! {
    pub struct Cuda12 {
        fn cuCtxGetId(Handle, *mut u64);
    }
}

cuda_table! {
    pub struct Cuda12_5 {
        fn cuCtxRecordEvent(Handle, Handle);
    }
}

/// The entry points that only drivers since CUDA 12 have.
// SAFETY: `symbol` reads the driver, which is never closed.
pub static CUDA_12: LazyLock<Option<Cuda12>> =
    LazyLock::new(|| unsafe { Cuda12::resolve(symbol) }.ok());
// SAFETY: as above.
pub static CUDA_12_5: LazyLock<Option<Cuda12_5>> =
    LazyLock::new(|| unsafe { Cuda12_5::resolve(symbol) }.ok());

/// `libcuda.so.1`, which once opened is never closed: the driver's threads run its code.
fn library() -> Result<&'static libloading::Library> {
    static LIBRARY: OnceLock<Result<libloading::Library>> = OnceLock::new();
    // SAFETY: the driver's initialisers have no preconditions.
    let open = || unsafe { libloading::Library::new("libcuda.so.1") };
    let missing = |error| Error::Unavailable(format!("no CUDA driver: {error}"));
    let library = LIBRARY.get_or_init(|| open().map_err(missing));
    library.as_ref().map_err(Error::clone)
}

/// Looks up an entry point in `libcuda.so.1`.
pub fn symbol(name: &str) -> Option<std::ptr::NonNull<c_void>> {
    // SAFETY: the symbol is only read as an address.
    let found = unsafe { library().ok()?.get::<*mut c_void>(name.as_bytes()) };
    std::ptr::NonNull::new(*found.ok()?)
}

/// The error for an entry point that [`symbol`] did not find.
pub fn too_old(name: &str) -> Error {
    Error::Unavailable(format!("the CUDA driver lacks {name}; install a newer one"))
}

impl Driver {
    /// The installed driver, opened and initialised at the first call.
    pub fn installed() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        let load = || {
            library()?;
            // SAFETY: `symbol` reads the driver, which is never closed.
            let driver = unsafe { Self::resolve(symbol) }.map_err(too_old)?;
            // A lookup takes the loader's lock, which a plugin must not wait for under libgomp's.
            let _ = (LazyLock::force(&CUDA_12), LazyLock::force(&CUDA_12_5));
            // SAFETY: the flags must be zero, and are.
            driver.check("cuInit", unsafe { (driver.cuInit)(0) })?;
            Ok(driver)
        };
        DRIVER.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// Makes a call with this thread in the relaxed capture mode.
    pub fn relaxed(&self, call: impl FnOnce() -> Code) -> Code {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the driver reads and writes one integer.
        let mut swap = || unsafe { (self.cuThreadExchangeStreamCaptureMode)(&mut mode) };
        swap();
        let code = call();
        swap();
        code
    }

    /// Whether asking about this stream of the current context would invalidate a capture. That is so
    /// for the stream that is captured, and for the default stream if that one is a blocking stream.
    ///
    /// # Safety
    ///
    /// The stream is valid.
    pub unsafe fn is_capturing(&self, stream: Handle) -> bool {
        let mut status = 0;
        // SAFETY: the driver writes one integer.
        unsafe {
            (self.cuStreamIsCapturing)(stream, &mut status) == STREAM_CAPTURE_IMPLICIT
                || status != 0
        }
    }

    /// Turns the result of `call` into a value.
    #[inline]
    pub fn check(&self, call: &'static str, code: Code) -> Result<()> {
        if code == 0 {
            Ok(())
        } else {
            Err(self.error(call, code))
        }
    }

    #[cold]
    fn error(&self, call: &'static str, code: Code) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores a pointer to a static string, or null.
        let known = unsafe { (self.cuGetErrorString)(code, &mut text) } == 0 && !text.is_null();
        let message = match known {
            // SAFETY: as above.
            true => unsafe { CStr::from_ptr(text) }
                .to_string_lossy()
                .into_owned(),
            false => format!("unknown CUDA error {code}"),
        };
        match is_sticky(code) {
            true => Error::fault(code, message),
            false => Error::driver(call, code, message),
        }
    }
}
