//! Checks the device addresses that libgomp passes.

use offmap::Place;

use crate::context::Context;
use crate::error::Outcome;

/// Checks that `len` bytes at `address` lie in one block, variable or allocation of the driver's.
pub fn place(context: &Context, address: u64, len: usize) -> Outcome<Place> {
    if let Some(fault) = context.device.fault() {
        return Err(fault.into());
    }
    let extent = match context.check.block_at(&context.device, address) {
        Some(map) => Some(map.address..map.address + map.size),
        // Memory of the pool's that is in no block has been freed.
        None if address == 0 || context.device.owns(address) => None,
        None => context.engine.extent(address)?,
    };
    if len as u64 > extent.ok_or("invalid device address")?.end - address {
        return Err("invalid size".into());
    }
    // SAFETY: the range is in a live untracked map, or in memory that outlives the device's work:
    // images are unloaded only after waiting, and `cuMemFree` waits too.
    Ok(unsafe { Place::address(address) })
}
