//! The CUDA back end for programs written with cust.

use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::OnceLock;

use cust::context::Context;
use cust::error::CudaResult;
use cust::function::{BlockSize, Function, GridSize};
use cust::memory::{DeviceCopy, DevicePointer};

use super::Cuda;
use super::driver::{self, Driver, Handle};
use crate::backend::{DevicePtr, RawStream};
use crate::buffer::Address;
use crate::config::Config;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::stream::{Stream, StreamOptions};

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
    }
}

fn linked_driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    // SAFETY: a linked library stays loaded for as long as this code does.
    let resolve = || unsafe { Driver::resolve(linked_symbol) }.map_err(driver::too_old);
    DRIVER.get_or_init(resolve).as_ref().map_err(Error::clone)
}

impl Cuda {
    /// Works in cust's context, through the driver that cust links. It holds a reference of its own
    /// to the context, so the two can be dropped in any order.
    pub fn from_cust(context: &Context) -> Result<Self> {
        let (driver, mut device) = (linked_driver()?, 0);
        let mut cuda = Self::over(driver, context.as_raw() as Handle, None);
        // SAFETY: the driver writes one integer.
        let get_device = || unsafe { (driver.cuCtxGetDevice)(&mut device) };
        cuda.call("cuCtxGetDevice", get_device)?;
        // SAFETY: the driver writes one handle, which is the same: a `Context` is always primary.
        let code = unsafe { (driver.cuDevicePrimaryCtxRetain)(&mut cuda.context, device) };
        driver.check("cuDevicePrimaryCtxRetain", code)?;
        cuda.primary = Some(device);
        Ok(cuda)
    }
}

/// A [`Device`] in a cust context, which can [adopt](Self::adopt) cust's streams.
///
/// ```no_run
/// use cust::prelude::*;
/// use offmap::backend::cuda::CustDevice;
/// use offmap::{Buffer, Config};
///
/// # let ptx = "";
/// let context = cust::quick_init()?;
/// let module = Module::from_ptx(ptx, &[])?;
/// let device = CustDevice::new(&context, Config::from_env()?)?;
/// let stream = device.adopt(Stream::new(StreamFlags::DEFAULT, None)?)?;
///
/// let mut data = Buffer::from_slice(&stream, &[1.0_f32; 256])?;
/// let mut operation = stream.begin()?;
/// let address = operation.output(&mut data)?;
/// // SAFETY: the kernel takes a pointer to 256 floats.
/// unsafe { launch!(module.square<<<1, 256, 0, stream>>>(address)) }?;
/// operation.finish();
/// drop(data); // The kernel may still be running.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct CustDevice {
    device: Device,
    context: Handle,
}

impl CustDevice {
    /// Opens a device over [`Cuda::from_cust`].
    pub fn new(context: &Context, config: Config) -> Result<Self> {
        let cuda = Cuda::from_cust(context)?;
        Ok(Self {
            context: cuda.context,
            device: Device::new(cuda, config)?,
        })
    }

    /// Takes over a stream of this device's context.
    pub fn adopt(&self, stream: cust::stream::Stream) -> Result<CustStream> {
        let (driver, mut context) = (linked_driver()?, 0);
        let raw = RawStream(stream.as_inner() as Handle);
        // SAFETY: the stream is alive, and the driver writes one handle.
        let code = unsafe { (driver.cuStreamGetCtx)(raw.0, &mut context) };
        driver.check("cuStreamGetCtx", code)?;
        if context != self.context {
            return Err(Error::InvalidArgument(
                "the stream belongs to another CUDA context".into(),
            ));
        }
        Ok(CustStream {
            // SAFETY: the stream is of this context, and is dropped after the value returned here.
            tracked: unsafe { self.device.adopt_stream(raw, &StreamOptions::default()) }?,
            stream,
            _device: self.device.clone(),
        })
    }
}

impl Deref for CustDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

/// A cust stream that is also a [`Stream`]. Name it as the stream in `cust::launch!`.
///
/// Dropping it does not wait.
#[derive(Debug)]
pub struct CustStream {
    // Dropped in this order: the tracking ends, the stream is destroyed, and only then may the
    // device let go of the context.
    tracked: Stream,
    stream: cust::stream::Stream,
    _device: Device,
}

impl CustStream {
    /// The stream as cust knows it. Waits and fini also cover the work submitted this way.
    pub fn as_cust(&self) -> &cust::stream::Stream {
        &self.stream
    }

    /// What `cust::launch!` calls.
    ///
    /// # Safety
    ///
    /// As for that macro.
    #[doc(hidden)]
    pub unsafe fn launch(
        &self,
        kernel: &Function<'_>,
        grid: impl Into<GridSize>,
        block: impl Into<BlockSize>,
        shared_bytes: u32,
        arguments: &[*mut c_void],
    ) -> CudaResult<()> {
        // SAFETY: the caller's contract is the same.
        unsafe { (self.stream).launch(kernel, grid, block, shared_bytes, arguments) }
    }
}

impl Deref for CustStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.tracked
    }
}

// SAFETY: it is a device address and nothing else.
unsafe impl<T: Copy> DeviceCopy for Address<T> {}

impl<T: DeviceCopy> From<Address<T>> for DevicePointer<T> {
    fn from(address: Address<T>) -> Self {
        Self::from_raw(address.as_ptr() as DevicePtr)
    }
}
