//! A device and its streams for programs written with cust.

use std::ffi::c_void;
use std::ops::Deref;

use cust::context::Context;
use cust::error::CudaResult;
use cust::function::{BlockSize, Function, GridSize};
use cust::memory::{DeviceCopy, DevicePointer};

use super::device::Device;
use super::stream::{Stream, StreamOptions};
use super::view::Address;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::hal::cuda::Cuda;
use crate::hal::cuda::driver::Handle;
use crate::hal::cuda::linked::linked_driver;
use crate::hal::{DevicePtr, RawStream};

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
            context: cuda.context() as Handle,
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
