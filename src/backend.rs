//! The trait between a [`Device`](crate::Device) and a driver, and its implementations.

pub use crate::hal::{ALIGNMENT, Backend, DevicePtr, RawEvent, RawStream};

/// NVIDIA GPUs, through the CUDA driver.
pub mod cuda {
    #[cfg(feature = "cudarc")]
    pub use crate::api::cudarc::{CudarcDevice, CudarcStream};
    #[cfg(feature = "cust")]
    pub use crate::api::cust::{CustDevice, CustStream};
    pub use crate::hal::cuda::Cuda;
    #[doc(hidden)]
    pub use crate::hal::cuda::{context, driver};
}

/// AMD GPUs, through the HIP runtime. Needs the `hip` feature.
#[cfg(feature = "hip")]
pub mod hip {
    pub use crate::hal::hip::Hip;
}

/// A device made of the host: memory apart from the program's, and a thread for each stream.
pub mod host {
    pub use crate::hal::host::Host;
}
