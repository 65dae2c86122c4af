//! The `GOMP_OFFLOAD_*` functions. Each turns libgomp's arguments into values, calls a part
//! of the device, and answers in the way that the locks libgomp holds at that point allow.
//!
//! The `unsafe` ones share one contract: libgomp is the caller, and keeps to its own interface.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod boundary;
mod capabilities;
mod device;
mod interop;
mod launch;
mod memory;
mod openacc;
mod openmp;
mod rectangle;
mod sharing;
