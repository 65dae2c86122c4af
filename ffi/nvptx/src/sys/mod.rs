//! Locks, threads and the loader. Nothing here knows of libgomp's interface or of a device.

pub mod helpers;
pub mod host_stack;
pub mod loaded;
pub mod lock;
pub mod thread;
