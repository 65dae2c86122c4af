//! What the devices can do.
//!
//! Up to GCC 16, libgomp tells the plugin what the program's `requires` directives ask for, and the
//! plugin answers yes or no. From GCC 17 it asks for the capabilities, and decides itself.

use std::ffi::{c_int, c_uint};

use crate::engine::cuda::{MULTIPROCESSORS, REGISTERS_PER_MULTIPROCESSOR, attribute};
use crate::error::catch_panic;
use crate::gomp;
use crate::gomp::geometry::WARP;
use crate::plugin::{self, REVERSE_OFFLOAD, SHARED_MEMORY};

const CAN_SHARE_MEMORY: c_uint = 1;
const OPENMP_AND_OPENACC: c_uint = 4 | 8;
const HAS_UNIFIED_ADDRESS: c_uint = 0x20;
const HAS_REVERSE_OFFLOAD: c_uint = 0x40;

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_caps() -> c_uint {
    OPENMP_AND_OPENACC
}

/// libgomp adds these to those of `get_caps`. It shares memory only if the program requires that.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_dev_caps(_: c_int) -> c_uint {
    let offered = catch_panic(|| {
        let meets = |required| c_uint::from(plugin::get().accept_requirements(required));
        Ok(HAS_UNIFIED_ADDRESS
            | (meets(REVERSE_OFFLOAD) * HAS_REVERSE_OFFLOAD)
            | (meets(SHARED_MEMORY) * CAN_SHARE_MEMORY))
    });
    offered.unwrap_or(0)
}

/// Whether an allocator may have this memory space and `access` trait. The low-latency space is a
/// team's shared memory, which other teams cannot reach.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_memspace_validate(space: usize, access: c_uint) -> c_int {
    const LOW_LATENCY_SPACE: usize = 4;
    const ACCESS_ALL: c_uint = 7;
    (space < LOW_LATENCY_SPACE || (space == LOW_LATENCY_SPACE && access != ACCESS_ALL)).into()
}

/// The most teams or threads in a dimension. Only the first can hold more than one.
fn limit(dimension: c_int, of_gpu: impl FnOnce() -> offmap::Result<u32>) -> c_int {
    let limit = catch_panic(|| match dimension {
        0 if plugin::get().uses_gpus() => Ok(of_gpu()? as c_int),
        0 => Ok(c_int::MAX),
        _ => Ok(1),
    });
    limit.inspect_err(|why| gomp::get().error(why)).unwrap_or(1)
}

/// The most teams, which is reached when each has one warp of one register.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_supported_teams_dim(index: c_int, dimension: c_int) -> c_int {
    limit(dimension, || {
        Ok(attribute(index, REGISTERS_PER_MULTIPROCESSOR)? / WARP
            * attribute(index, MULTIPROCESSORS)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_supported_threads_dim(index: c_int, dimension: c_int) -> c_int {
    const MAX_THREADS_PER_BLOCK: c_int = 1;
    limit(dimension, || {
        Ok(attribute(index, MAX_THREADS_PER_BLOCK)? / WARP)
    })
}
