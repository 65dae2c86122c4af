//! Locks, threads and waits. Nothing here knows of devices.

pub mod channel;
pub mod deadline;
pub mod gate;
pub mod sync;
pub mod thread;
