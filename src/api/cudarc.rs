//! A device and its streams for programs written with cudarc.

use std::ops::Deref;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, DeviceRepr, LaunchArgs};

use super::device::Device;
use super::stream::{Stream, StreamOptions};
use super::view::Address;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::hal::RawStream;
use crate::hal::cuda::Cuda;

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: RawStream = RawStream(2);

/// A [`Device`] in a cudarc context, which can [adopt](Self::adopt) cudarc's streams.
///
/// ```no_run
/// use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
/// use offmap::backend::cuda::CudarcDevice;
/// use offmap::{Buffer, Config};
///
/// # let square: cudarc::driver::CudaFunction = unimplemented!();
/// let context = CudaContext::new(0)?;
/// let device = CudarcDevice::new(&context, Config::from_env()?)?;
/// let stream = device.adopt(context.new_stream()?)?;
///
/// let mut data = Buffer::from_slice(&stream, &[1.0_f32; 1024])?;
/// let mut operation = stream.begin()?;
/// let address = operation.output(&mut data)?;
/// let config = LaunchConfig::for_num_elems(1024);
/// // SAFETY: the kernel takes a pointer to 1024 floats.
/// unsafe { stream.launch_builder(&square).arg(&address).launch(config) }?;
/// operation.finish();
/// drop(data); // The kernel may still be running.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct CudarcDevice {
    device: Device,
    context: Arc<CudaContext>,
}

impl CudarcDevice {
    /// Opens a device in a primary context, which is what `CudaContext::new` gives. It holds a
    /// reference of its own to the context, so the two can be dropped in any order.
    pub fn new(context: &Arc<CudaContext>, config: Config) -> Result<Self> {
        let cuda = Cuda::new(context.ordinal())?;
        if cuda.context() != context.cu_ctx().cast() {
            let message = "the CUDA context is not its GPU's primary one; use `CudaContext::new`";
            return Err(Error::InvalidArgument(message.into()));
        }
        Ok(Self {
            device: Device::new(cuda, config)?,
            context: context.clone(),
        })
    }

    /// Tracks a stream of this device's context. The caller may go on using its own clones of it.
    pub fn adopt(&self, stream: Arc<CudaStream>) -> Result<CudarcStream> {
        let raw = RawStream(stream.cu_stream().addr());
        if stream.context().cu_ctx() != self.context.cu_ctx() {
            let message = "the stream belongs to another CUDA context";
            return Err(Error::InvalidArgument(message.into()));
        }
        if raw == PER_THREAD_STREAM {
            let message = "the per-thread stream cannot be tracked; make one with `new_stream`";
            return Err(Error::InvalidArgument(message.into()));
        }
        Ok(CudarcStream {
            // SAFETY: the stream is of this context, and is dropped after the value returned here.
            tracked: unsafe { self.device.adopt_stream(raw, &StreamOptions::default()) }?,
            stream,
        })
    }
}

impl Deref for CudarcDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

/// A cudarc stream that is also a [`Stream`].
///
/// Dropping it does not wait.
#[derive(Debug)]
pub struct CudarcStream {
    // Dropped in this order, so that the tracking ends before the stream can be destroyed.
    tracked: Stream,
    stream: Arc<CudaStream>,
}

impl CudarcStream {
    /// The stream as cudarc knows it. Waits and fini also cover the work submitted this way.
    pub fn as_cudarc(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Starts a launch on this stream. Its `arg` takes a reference to an [`Address`].
    pub fn launch_builder<'a>(&'a self, kernel: &'a CudaFunction) -> LaunchArgs<'a> {
        self.stream.launch_builder(kernel)
    }
}

impl Deref for CudarcStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.tracked
    }
}

// SAFETY: it is a device address and nothing else.
unsafe impl<T> DeviceRepr for Address<T> {}
