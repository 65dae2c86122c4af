//! Allocating, releasing and finding maps.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use offmap::{Device, Error, Map, MapId};

use crate::abi::{
    SizedStruct, host_bytes, produce, required, unsafe_sized_struct, write_if_wanted,
};
use crate::device::{DEVICES, offmap_device};
use crate::handles::salt;
use crate::status::{Failure, OFFMAP_ERROR_NOT_PRESENT, Outcome, guard, offmap_status};
use crate::stream::{STREAMS, offmap_stream};

/// A block of one device's memory. The caller releases it, or leaves it to fini.
pub type offmap_map = u64;
/// An address in a device's memory.
pub type offmap_address = u64;

/// The alignment of every map, in bytes.
pub const OFFMAP_ALIGNMENT: u64 = 256;
static_assertions::const_assert_eq!(OFFMAP_ALIGNMENT, offmap::backend::ALIGNMENT);

/// A description of a map.
#[repr(C)]
pub struct offmap_map_info {
    /// sizeof(offmap_map_info).
    pub size: usize,
    /// The map, or 0 if it has been released.
    pub map: offmap_map,
    /// Its first byte on the device.
    pub address: offmap_address,
    /// The bytes asked for; once released, rounded up to the alignment.
    pub bytes: u64,
}

// SAFETY: it is `repr(C)`, starts with its size and holds only integers.
unsafe_sized_struct!(offmap_map_info, 32);

/// Sees one map. `active` says whether one of its uses has not completed. `info` is valid during
/// the call, in which any function may be called.
pub type offmap_map_visitor =
    Option<unsafe extern "C" fn(user: *mut c_void, info: *const offmap_map_info, active: bool)>;

/// Ids are masked so that another copy of the library does not know them. The extra bit is the top
/// one of an id's key, so that 0 would name a shard's 2^27th live map and no likelier one.
fn mask() -> u64 {
    salt() | 1 << 27
}

pub(crate) fn encode(id: MapId) -> offmap_map {
    id.to_bits() ^ mask()
}

pub(crate) fn decode(map: offmap_map) -> Outcome<MapId> {
    let id = MapId::from_bits(map ^ mask()).filter(|_| map != 0);
    id.ok_or_else(|| Error::UnknownMap.into())
}

#[inline]
fn allocate(
    map: Option<&mut MaybeUninit<offmap_map>>,
    address: Option<&mut MaybeUninit<offmap_address>>,
    make: impl FnOnce() -> Outcome<Map>,
) -> offmap_status {
    guard(|| {
        let (map, made) = (required(map, "map")?, make()?);
        map.write(encode(made.id));
        write_if_wanted(address, made.address);
        Ok(())
    })
}

/// Allocates a map for use on this stream, where it may take over a block that earlier work still
/// uses. Operations on other streams that name the map are ordered after that work. This is the
/// fastest way to allocate. The contents are unspecified. `bytes` may be 0, and `address` null.
///
/// Blocks: for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_alloc(
    stream: offmap_stream,
    bytes: u64,
    map: Option<&mut MaybeUninit<offmap_map>>,
    address: Option<&mut MaybeUninit<offmap_address>>,
) -> offmap_status {
    allocate(map, address, || Ok(STREAMS.get(stream)?.alloc(bytes)?))
}

/// Like offmap_stream_alloc, but never waits for the device or for other processes, and never spills.
/// Where that would be needed, the status is OFFMAP_ERROR_OUT_OF_MEMORY.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_try_alloc(
    stream: offmap_stream,
    bytes: u64,
    map: Option<&mut MaybeUninit<offmap_map>>,
    address: Option<&mut MaybeUninit<offmap_address>>,
) -> offmap_status {
    allocate(map, address, || {
        Ok(STREAMS.get(stream)?.try_alloc(bytes)?)
    })
}

/// Releases a map. Its memory is reused after its named uses, and after all that has been submitted
/// to this stream by any means. Once fini has begun, this succeeds and does nothing.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_release(stream: offmap_stream, map: offmap_map) -> offmap_status {
    guard(|| Ok(STREAMS.get(stream)?.release(decode(map)?)?))
}

/// Allocates a map that is ready on every stream, and whose uses will all be named in copies and
/// operations. `bytes` may be 0, and `address` null.
///
/// Blocks: for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_map_alloc(
    device: offmap_device,
    bytes: u64,
    map: Option<&mut MaybeUninit<offmap_map>>,
    address: Option<&mut MaybeUninit<offmap_address>>,
) -> offmap_status {
    allocate(map, address, || Ok(DEVICES.get(device)?.alloc(bytes)?))
}

/// Allocates a map that any stream may use without saying so, as libgomp's are. Once released, it
/// waits for everything submitted to the device until then. `bytes` may be 0, and `address` null.
///
/// Blocks: for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_map_alloc_untracked(
    device: offmap_device,
    bytes: u64,
    map: Option<&mut MaybeUninit<offmap_map>>,
    address: Option<&mut MaybeUninit<offmap_address>>,
) -> offmap_status {
    let make = || Ok(DEVICES.get(device)?.alloc_untracked(bytes)?);
    allocate(map, address, make)
}

/// Releases a map. Its memory is reused once its uses have completed. Once fini has begun, this
/// succeeds and does nothing.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_map_release(device: offmap_device, map: offmap_map) -> offmap_status {
    guard(|| Ok(DEVICES.get(device)?.release(decode(map)?)?))
}

/// # Safety
///
/// `info` is null or a sized struct.
unsafe fn describe(
    device: offmap_device,
    info: *mut offmap_map_info,
    find: impl FnOnce(&Device) -> Outcome<Map>,
) -> offmap_status {
    guard(|| {
        // SAFETY: by this function's contract.
        let info = required(unsafe { SizedStruct::at(info) }?, "info")?;
        let map = find(&*DEVICES.get(device)?)?;
        info.write(&offmap_map_info {
            size: size_of::<offmap_map_info>(),
            map: encode(map.id),
            address: map.address,
            bytes: map.size,
        });
        Ok(())
    })
}

/// Describes a map that has not been released.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_map_describe(
    device: offmap_device,
    map: offmap_map,
    info: *mut offmap_map_info,
) -> offmap_status {
    // SAFETY: the caller passes a sized struct.
    unsafe { describe(device, info, |device| Ok(device.map(decode(map)?)?)) }
}

/// Describes the live untracked map that holds `address`, in its bytes or in the padding after
/// them. If none does, the status is OFFMAP_ERROR_NOT_PRESENT.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_map_find(
    device: offmap_device,
    address: offmap_address,
    info: *mut offmap_map_info,
) -> offmap_status {
    let none = || {
        let message = format!("no live untracked map holds the device address {address:#x}");
        Failure::new(OFFMAP_ERROR_NOT_PRESENT, message)
    };
    let find = |device: &Device| device.find_untracked(address).ok_or_else(none);
    // SAFETY: the caller passes a sized struct.
    unsafe { describe(device, info, find) }
}

/// Says whether `address` lies in memory that the pool holds, in a map or not. After
/// offmap_map_find has failed, this tells a released address from a foreign one.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_owns(
    device: offmap_device,
    address: offmap_address,
    owns: Option<&mut MaybeUninit<bool>>,
) -> offmap_status {
    produce(owns, "owns", || Ok(DEVICES.get(device)?.owns(address)))
}

/// Collects, and then shows `visit` each map that is live or active. An untracked map is active
/// while any stream is busy.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_map_list(
    device: offmap_device,
    visit: offmap_map_visitor,
    user: *mut c_void,
) -> offmap_status {
    guard(|| {
        let visit = required(visit, "visit")?;
        for map in DEVICES.get(device)?.maps() {
            let info = offmap_map_info {
                size: size_of::<offmap_map_info>(),
                map: map.id.map_or(0, encode),
                address: map.address,
                bytes: map.size,
            };
            // SAFETY: the caller passes a function and its argument.
            unsafe { visit(user, &info, map.active) };
        }
        Ok(())
    })
}

/// Allocates a launch's argument block on the stream and uploads `data` to it. `data` has been read
/// when this returns. Launch on the driver's stream with `*address`, then call offmap_args_pop.
///
/// Blocks: for room. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_args_push(
    stream: offmap_stream,
    data: *const c_void,
    bytes: usize,
    map: Option<&mut MaybeUninit<offmap_map>>,
    address: Option<&mut MaybeUninit<offmap_address>>,
) -> offmap_status {
    allocate(map, address, || {
        // SAFETY: the caller passes that many bytes.
        let (stream, data) = (STREAMS.get(stream)?, unsafe { host_bytes(data, bytes) }?);
        let block = stream.alloc(bytes as u64)?;
        let uploaded = stream.upload(block, data);
        uploaded.inspect_err(|_| drop(stream.release(block.id)))?;
        Ok(block)
    })
}

/// Has the argument block popped when all that has been submitted to the stream completes. The
/// caller no longer owns it. Call this even if the launch failed.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_args_pop(stream: offmap_stream, map: offmap_map) -> offmap_status {
    offmap_stream_release(stream, map)
}
