//! The table of host ranges that have a copy on the device.

use std::ffi::c_void;

use offmap::{HostRange, Present, References, Stream};

use crate::abi::{SizedStruct, check_flags, check_host, host_bytes, unsafe_sized_struct};
use crate::copy::arrival;
use crate::device::{DEVICES, offmap_device};
use crate::map::{encode, offmap_address, offmap_map};
use crate::status::{Failure, OFFMAP_ERROR_NOT_PRESENT, Outcome, guard, offmap_status};
use crate::stream::{STREAMS, offmap_stream};

/// For a copy-out or delete: drop all references, as OpenACC's `finalize` does.
pub const OFFMAP_FINALIZE: u32 = 4;

/// Where a present host range is on the device.
#[repr(C)]
pub struct offmap_present {
    /// sizeof(offmap_present).
    pub size: usize,
    /// The map that holds it. Name it in operations; only the table can release it.
    pub map: offmap_map,
    /// How far into the map the range starts.
    pub offset: u64,
    /// The device address of the range's first byte.
    pub address: offmap_address,
    /// How many references the entry has.
    pub references: u64,
}

// SAFETY: it is `repr(C)`, starts with its size and holds only integers.
unsafe_sized_struct!(offmap_present, 40);

fn range(host: *const c_void, bytes: usize) -> Outcome<HostRange> {
    check_host(host, bytes).map(|()| HostRange::new(host, bytes))
}

fn references(flags: u32) -> References {
    match flags & OFFMAP_FINALIZE {
        0 => References::One,
        _ => References::All,
    }
}

/// # Safety
///
/// `output` is null or a sized struct.
unsafe fn locate(
    output: *mut offmap_present,
    find: impl FnOnce() -> Outcome<Present>,
) -> offmap_status {
    guard(|| {
        // SAFETY: by this function's contract.
        let (output, found) = (unsafe { SizedStruct::at(output) }?, find()?);
        if let Some(output) = output {
            output.write(&offmap_present {
                size: size_of::<offmap_present>(),
                map: encode(found.map),
                offset: found.offset,
                address: found.address,
                references: found.references,
            });
        }
        Ok(())
    })
}

/// Pinned memory is written in stream order whatever was asked for, so without OFFMAP_ASYNC the
/// stream is waited for.
fn finish_download(stream: &Stream, flags: u32) -> Outcome {
    match flags {
        0 => Ok(stream.synchronize()?),
        _ => Ok(()),
    }
}

/// Adds a reference to the host range. If it was not present, allocates and uploads it. `host` has
/// been read when this returns. `present` may be null. As in OpenACC, an empty range never gains or
/// drops a reference.
///
/// Blocks: for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_present_copyin(
    stream: offmap_stream,
    host: *const c_void,
    bytes: usize,
    present: *mut offmap_present,
) -> offmap_status {
    let enter = || {
        // SAFETY: the caller passes that many bytes.
        let host = unsafe { host_bytes(host, bytes) }?;
        Ok(STREAMS.get(stream)?.copy_in(host)?)
    };
    // SAFETY: the caller passes a sized struct.
    unsafe { locate(present, enter) }
}

/// Adds a reference to the host range. If it was not present, allocates it. `host` is not read.
/// `present` may be null.
///
/// Blocks: for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_present_create(
    stream: offmap_stream,
    host: *const c_void,
    bytes: usize,
    present: *mut offmap_present,
) -> offmap_status {
    let enter = || Ok(STREAMS.get(stream)?.create(range(host, bytes)?)?);
    // SAFETY: the caller passes a sized struct.
    unsafe { locate(present, enter) }
}

/// Looks up a host range, which may lie anywhere inside an entry. With `bytes` 0 it looks up the
/// address. `present` may be null.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_present_lookup(
    device: offmap_device,
    host: *const c_void,
    bytes: usize,
    present: *mut offmap_present,
) -> offmap_status {
    let absent = || {
        let message = format!("the {bytes} bytes at host address {host:p} are not present");
        Failure::new(OFFMAP_ERROR_NOT_PRESENT, message)
    };
    let find = || (DEVICES.get(device)?.lookup(range(host, bytes)?)?).ok_or_else(absent);
    // SAFETY: the caller passes a sized struct.
    unsafe { locate(present, find) }
}

/// Drops a reference to the host range. If none is left, downloads the range and releases its map.
/// A range that is not present is left alone. `flags` are those of offmap_stream_download, and
/// OFFMAP_FINALIZE.
///
/// Blocks: for the device; with OFFMAP_ASYNC, for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_present_copyout(
    stream: offmap_stream,
    host: *mut c_void,
    bytes: usize,
    flags: u32,
) -> offmap_status {
    guard(|| {
        let (stream, timing) = (STREAMS.get(stream)?, flags & !OFFMAP_FINALIZE);
        check_host(host, bytes)?;
        // SAFETY: the caller keeps the range valid for as long as the flags say.
        unsafe { stream.copy_out_raw(host.cast(), bytes, references(flags), arrival(timing)?) }?;
        finish_download(&stream, timing)
    })
}

/// Drops a reference to the host range. If none is left, releases its map. A range that is not
/// present is left alone. `flags` is 0 or OFFMAP_FINALIZE.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_present_delete(
    stream: offmap_stream,
    host: *const c_void,
    bytes: usize,
    flags: u32,
) -> offmap_status {
    guard(|| {
        check_flags(flags, OFFMAP_FINALIZE)?;
        Ok((STREAMS.get(stream)?).delete(range(host, bytes)?, references(flags))?)
    })
}

/// Uploads a range that is present. `host` has been read when this returns.
///
/// Blocks: for room, and for an earlier download to the same host range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_present_update_device(
    stream: offmap_stream,
    host: *const c_void,
    bytes: usize,
) -> offmap_status {
    // SAFETY: the caller passes that many bytes.
    guard(|| Ok((STREAMS.get(stream)?).update_device(unsafe { host_bytes(host, bytes) }?)?))
}

/// Downloads a range that is present. `flags` are those of offmap_stream_download.
///
/// Blocks: for the device; with OFFMAP_ASYNC, for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_present_update_host(
    stream: offmap_stream,
    host: *mut c_void,
    bytes: usize,
    flags: u32,
) -> offmap_status {
    guard(|| {
        let stream = STREAMS.get(stream)?;
        check_host(host, bytes)?;
        // SAFETY: the caller keeps the range valid for as long as the flags say.
        unsafe { stream.update_host_raw(host.cast(), bytes, arrival(flags)?) }?;
        finish_download(&stream, flags)
    })
}
