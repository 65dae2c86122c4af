//! One GPU. All of the plugin's own calls to the CUDA driver are in this folder.

mod alarms;
mod api;
mod compile;
mod events;
mod globals;
mod gpu;
mod jit_cache;
mod launch;
mod link;
mod memory;

pub use self::api::{attribute, device_count, reaches_pageable_memory};
pub use self::gpu::{Gpu, MULTIPROCESSORS, REGISTERS_PER_MULTIPROCESSOR};
pub use self::memory::Rows;
