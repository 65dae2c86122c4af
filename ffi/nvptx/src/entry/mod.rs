//! The `GOMP_OFFLOAD_*` functions. Each turns libgomp's arguments into values, calls the
//! accelerator, and answers in the way that the locks libgomp holds at that point allow.
//!
//! The `unsafe` ones share one contract: libgomp is the caller, and keeps to its own interface.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod device;
mod interop;
mod memory;
mod openacc;
mod openmp;
mod rectangle;
mod sharing;

use std::ffi::c_int;
use std::sync::Arc;

use crate::accelerator::Accelerator;
use crate::failure::Outcome;
use crate::plugin;

/// A running device, with its context current on this thread.
pub fn attach(index: c_int) -> Outcome<Arc<Accelerator>> {
    let accelerator = plugin::get().accelerator(index)?;
    accelerator.attach_thread()?;
    Ok(accelerator)
}
