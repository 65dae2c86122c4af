//! The thin layer over each driver: the [`Backend`] trait, and one module for each implementation.

mod backend;
pub mod cuda;
#[cfg(feature = "hip")]
pub mod hip;
pub mod host;

pub use self::backend::{ALIGNMENT, Backend, DevicePtr, RawEvent, RawStream};
