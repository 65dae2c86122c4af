//! Watching and steering a device's pool: its segments, its peaks, and a handler for shortages.

use std::ffi::c_void;

use offmap::{BlockState, Error};

use crate::abi::{User, required};
use crate::device::{DEVICES, offmap_device};
use crate::map::{encode, offmap_address, offmap_map};
use crate::status::{Failure, guard, offmap_status};

/// What a block is used for. Later releases may add more.
pub type offmap_block_state = u32;
/// Nothing: the block is cached.
pub const OFFMAP_BLOCK_FREE: offmap_block_state = 0;
/// A map that has not been released.
pub const OFFMAP_BLOCK_LIVE: offmap_block_state = 1;
/// A released map that awaits the completion of its work.
pub const OFFMAP_BLOCK_PENDING: offmap_block_state = 2;

/// A part of a segment, which is one allocation from the driver.
#[repr(C)]
pub struct offmap_block_info {
    /// sizeof(offmap_block_info).
    pub size: usize,
    /// The segment's first byte on the device.
    pub segment_address: offmap_address,
    /// The segment's bytes.
    pub segment_bytes: u64,
    /// The block's first byte on the device.
    pub address: offmap_address,
    /// The block's bytes. For a map, that is its size rounded up to OFFMAP_ALIGNMENT.
    pub bytes: u64,
    /// The map if the block is live, and otherwise 0.
    pub map: offmap_map,
    /// What the block is used for.
    pub state: offmap_block_state,
    /// Whether the segment is host memory that maps have spilled to.
    pub is_spilled: bool,
}

/// Sees one block. `info` is valid during the call, in which any function may be called.
pub type offmap_block_visitor =
    Option<unsafe extern "C" fn(user: *mut c_void, info: *const offmap_block_info)>;

/// Is told that `bytes` do not fit, which offmap_last_error describes. It returns true to have the
/// allocation tried again.
pub type offmap_out_of_memory_handler =
    Option<unsafe extern "C" fn(user: *mut c_void, bytes: u64) -> bool>;

/// Collects, and then shows `visit` every block of the pool: segment by segment, and in order of
/// address within each. The blocks of a segment cover it.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_snapshot(
    device: offmap_device,
    visit: offmap_block_visitor,
    user: *mut c_void,
) -> offmap_status {
    guard(|| {
        let visit = required(visit, "visit")?;
        for segment in DEVICES.get(device)?.snapshot() {
            for block in segment.blocks {
                let (state, map) = match block.state {
                    BlockState::Live(id) => (OFFMAP_BLOCK_LIVE, encode(id)),
                    BlockState::Pending => (OFFMAP_BLOCK_PENDING, 0),
                    _ => (OFFMAP_BLOCK_FREE, 0),
                };
                let info = offmap_block_info {
                    size: size_of::<offmap_block_info>(),
                    segment_address: segment.address,
                    segment_bytes: segment.size,
                    address: block.address,
                    bytes: block.size,
                    map,
                    state,
                    is_spilled: segment.is_spilled,
                };
                // SAFETY: the caller passes a function and its argument.
                unsafe { visit(user, &info) };
            }
        }
        Ok(())
    })
}

/// Starts the peaks in offmap_stats again from the present figures.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_reset_peaks(device: offmap_device) -> offmap_status {
    guard(|| {
        DEVICES.get(device)?.reset_peaks();
        Ok(())
    })
}

/// Has `handler` called before an allocation on the device fails for lack of memory, in place of any
/// earlier handler. It may release maps and return true, as often as it likes. It runs on the thread
/// that allocates, under no lock, and may call anything. It is not called for an allocation of its
/// own, nor by offmap_stream_try_alloc. `handler` may be null. offmap keeps `user` until fini or the
/// next call of this function, and a handler that is running by then may still use it.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_on_out_of_memory(
    device: offmap_device,
    handler: offmap_out_of_memory_handler,
    user: *mut c_void,
) -> offmap_status {
    let user = User::new(user);
    guard(|| {
        DEVICES.get(device)?.on_out_of_memory(move |error| {
            let (Some(handler), Error::OutOfMemory { requested, .. }) = (handler, error) else {
                return false;
            };
            Failure::from(error.clone()).raise();
            // SAFETY: the caller passes a function and its argument.
            unsafe { handler(user.get(), *requested) }
        });
        Ok(())
    })
}
