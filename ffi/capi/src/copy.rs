//! Copies and fills.

use std::ffi::c_void;

use offmap::{Arrival, Place};

use crate::abi::{check_flags, check_host, host_bytes};
use crate::map::{decode, offmap_map};
use crate::status::{Failure, Outcome, guard, offmap_status};
use crate::stream::{STREAMS, offmap_stream};

/// In place of a map in a copy or fill: the offset is a device address. The access is neither
/// checked nor recorded, so the memory must stay valid until it completes. An untracked map does.
pub const OFFMAP_BY_ADDRESS: offmap_map = u64::MAX;

/// For a copy: do not wait for the host side.
///
/// An upload from pinned memory then reads it in stream order, and a download to pinned memory
/// writes it in stream order. A download to ordinary memory lands inside the first `_wait`, `_poll`
/// or `_synchronize` function that finds it complete, a later copy of the same range, or a fini that
/// drains before offmap_device_begin_exit. The caller keeps the memory valid until then; after an
/// abandon, pinned memory must stay valid for ever. A very large download may wait anyway.
pub const OFFMAP_ASYNC: u32 = 1;
/// With OFFMAP_ASYNC, for a download to a stack frame: drop the data if the destination has changed
/// meanwhile, or if offmap_device_begin_exit is called before it lands.
pub const OFFMAP_IF_UNCHANGED: u32 = 2;

pub(crate) fn arrival(flags: u32) -> Outcome<Arrival> {
    check_flags(flags, OFFMAP_ASYNC | OFFMAP_IF_UNCHANGED)?;
    match flags {
        0 => Ok(Arrival::OnReturn),
        OFFMAP_ASYNC => Ok(Arrival::OnWait),
        OFFMAP_IF_UNCHANGED => Err(Failure::argument("OFFMAP_IF_UNCHANGED needs OFFMAP_ASYNC")),
        _ => Ok(Arrival::OnWaitIfUnchanged),
    }
}

/// # Safety
///
/// With [`OFFMAP_BY_ADDRESS`], as for [`Place::address`].
unsafe fn place(map: offmap_map, offset: u64, bytes: usize) -> Outcome<Place> {
    if map != OFFMAP_BY_ADDRESS {
        return Ok(Place::at(decode(map)?, offset));
    }
    if offset == 0 && bytes > 0 || offset.checked_add(bytes as u64).is_none() {
        let message = format!("there cannot be {bytes} bytes at device address {offset:#x}");
        return Err(Failure::argument(message));
    }
    // SAFETY: by this function's contract.
    Ok(unsafe { Place::address(offset) })
}

/// Submits a copy to the device. With `flags` 0, `from` has been read when this returns. `flags`
/// may be OFFMAP_ASYNC.
///
/// Blocks: for room, and for an earlier download to the same host range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_upload(
    stream: offmap_stream,
    to: offmap_map,
    to_offset: u64,
    from: *const c_void,
    bytes: usize,
    flags: u32,
) -> offmap_status {
    guard(|| {
        let stream = STREAMS.get(stream)?;
        check_flags(flags, OFFMAP_ASYNC)?;
        check_host(from, bytes)?;
        // SAFETY: the caller keeps both sides valid for as long as the flags say.
        unsafe {
            let to = place(to, to_offset, bytes)?;
            match flags {
                0 => stream.upload(to, host_bytes(from, bytes)?)?,
                _ => drop(stream.upload_raw(to, from.cast(), bytes)?),
            }
        }
        Ok(())
    })
}

/// Copies from the device after the stream's earlier work. With `flags` 0, the data has arrived
/// when this returns. `flags` may be OFFMAP_ASYNC, alone or with OFFMAP_IF_UNCHANGED.
///
/// Blocks: for the device; with OFFMAP_ASYNC, for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_download(
    stream: offmap_stream,
    to: *mut c_void,
    from: offmap_map,
    from_offset: u64,
    bytes: usize,
    flags: u32,
) -> offmap_status {
    guard(|| {
        let (stream, arrival) = (STREAMS.get(stream)?, arrival(flags)?);
        check_host(to, bytes)?;
        // SAFETY: the caller keeps both sides valid for as long as the flags say.
        unsafe {
            let from = place(from, from_offset, bytes)?;
            if flags != 0 || bytes == 0 {
                stream.download_raw(to.cast(), from, bytes, arrival)?;
            } else {
                stream.download(std::slice::from_raw_parts_mut(to.cast(), bytes), from)?;
            }
        }
        Ok(())
    })
}

/// Submits a copy within the device. The two ranges must not overlap.
///
/// Blocks: for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_copy(
    stream: offmap_stream,
    to: offmap_map,
    to_offset: u64,
    from: offmap_map,
    from_offset: u64,
    bytes: usize,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller vouches for bare addresses.
        let (to, from) = unsafe { (place(to, to_offset, bytes), place(from, from_offset, bytes)) };
        Ok(STREAMS.get(stream)?.copy(to?, from?, bytes)?)
    })
}

/// Submits the setting of `bytes` bytes to `value`.
///
/// Blocks: for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_fill(
    stream: offmap_stream,
    to: offmap_map,
    to_offset: u64,
    value: u8,
    bytes: usize,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller vouches for a bare address.
        let to = unsafe { place(to, to_offset, bytes) }?;
        Ok(STREAMS.get(stream)?.fill(to, value, bytes)?)
    })
}
