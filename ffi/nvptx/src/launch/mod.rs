//! Launches of kernels, and what GCC's runtime on the device needs from the host around them.

mod brief;
mod indirect;
pub mod nowait;
pub mod openacc;
mod openmp;
mod reverse;
mod runtime;
mod soft_stacks;

pub use self::openmp::{Region, Regions};
pub use self::runtime::Runtimes;
