//! The public types. They check their arguments and hand the work to the parts of a device.

pub mod buffer;
pub mod completion;
pub mod copies;
#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "cust")]
pub mod cust;
pub mod device;
mod inner;
mod out_of_memory;
pub mod pinned;
mod present;
pub mod present_table;
pub mod readback;
pub mod snapshot;
pub mod stats;
pub mod stream;
pub mod view;
mod wakers;
