//! The public types. They check their arguments and hand the work to the parts of a device.

pub mod buffer;
pub mod copies;
#[cfg(feature = "cust")]
pub mod cust;
pub mod device;
mod inner;
mod present;
pub mod present_table;
pub mod stats;
pub mod stream;
