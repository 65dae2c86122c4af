//! libgomp's side of the interface: its functions, its releases, and the data that it passes.

pub mod geometry;
pub mod image;
mod libgomp;
pub mod message;
pub mod profiling;
mod release;

pub use self::libgomp::{connect, get};
pub use self::release::DEVICE_NUMBER;
