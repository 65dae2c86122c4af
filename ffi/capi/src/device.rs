//! Opening a device, and the calls that concern all of it.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use offmap::backend::cuda::Cuda;
use offmap::backend::host::Host;
use offmap::{Config, Device, Error};

use crate::abi::{SizedStruct, produce, read_text, required, unsafe_sized_struct, write_if_wanted};
use crate::config::{offmap_config, read_config};
use crate::handles::Table;
use crate::status::{Outcome, guard, offmap_status};

/// Device memory with its streams. The caller ends the handle with offmap_device_close.
pub type offmap_device = u64;

pub(crate) static DEVICES: Table<Device> = Table::new(0xd1, "device");

/// A device's accounts. Maps count at their size rounded up to OFFMAP_ALIGNMENT.
#[repr(C)]
pub struct offmap_stats {
    /// sizeof(offmap_stats).
    pub size: usize,
    /// Bytes in maps that have not been released.
    pub live_bytes: u64,
    /// Bytes in released maps that await the completion of their work.
    pub pending_bytes: u64,
    /// Unused bytes in the pool.
    pub cached_bytes: u64,
    /// Bytes held from the driver: the sum of the three above.
    pub reserved_bytes: u64,
    /// The most that was live at once.
    pub peak_live_bytes: u64,
    /// The most that was reserved at once.
    pub peak_reserved_bytes: u64,
    /// Maps allocated.
    pub allocations: u64,
    /// Maps allocated without a driver allocation.
    pub cache_hits: u64,
    /// Segments allocated from the driver.
    pub driver_allocations: u64,
    /// Bytes copied from the host.
    pub uploaded_bytes: u64,
    /// Bytes copied to the host.
    pub downloaded_bytes: u64,
    /// Maps that were allocated in host memory because the device was full. Host memory is counted
    /// only in this field and the next four.
    pub spilled_maps: u64,
    /// Bytes in such maps that have not been released.
    pub spilled_bytes: u64,
    /// The most that was spilled at once.
    pub peak_spilled_bytes: u64,
    /// Bytes of pinned host memory held for copies.
    pub staging_bytes: u64,
    /// The most that was held for copies at once.
    pub peak_staging_bytes: u64,
}

// SAFETY: it is `repr(C)`, starts with its size and holds only integers.
unsafe_sized_struct!(offmap_stats, 96);

/// # Safety
///
/// `config` is null or a sized struct.
pub(crate) unsafe fn open(
    config: *const offmap_config,
    device: Option<&mut MaybeUninit<offmap_device>>,
    make: impl FnOnce(Config) -> Outcome<Device>,
) -> offmap_status {
    produce(device, "device", || {
        // SAFETY: by this function's contract.
        DEVICES.insert(make(unsafe { read_config(config) }?)?)
    })
}

/// Makes messages about memory name the GPU and the rank.
fn named(mut config: Config, ordinal: usize) -> Config {
    config.name = Some(offmap_protocol::Process::current().device_name(ordinal));
    config
}

/// Opens a device made of the host: `capacity` bytes apart from the program's memory, and a thread
/// for each stream. Its addresses are pointers. `config` may be null.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_open_host(
    capacity: u64,
    config: *const offmap_config,
    device: Option<&mut MaybeUninit<offmap_device>>,
) -> offmap_status {
    let make = |config| Ok(Device::new(Host::new(capacity), config)?);
    // SAFETY: the caller passes a sized struct.
    unsafe { open(config, device, make) }
}

/// Opens an NVIDIA GPU in its primary context. libcuda.so.1 is loaded now; without it or the GPU,
/// the status is OFFMAP_ERROR_UNAVAILABLE. `config` may be null.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_open_cuda(
    ordinal: u32,
    config: *const offmap_config,
    device: Option<&mut MaybeUninit<offmap_device>>,
) -> offmap_status {
    let make = |config| {
        Ok(Device::new(
            Cuda::new(ordinal as usize)?,
            named(config, ordinal as usize),
        )?)
    };
    // SAFETY: the caller passes a sized struct.
    unsafe { open(config, device, make) }
}

/// Opens a device in the caller's CUcontext, which the caller keeps alive until fini, and every
/// call that overlapped fini, has returned. Every call leaves the thread's current context as it
/// found it. `config` may be null.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_adopt_cuda(
    context: *mut c_void,
    config: *const offmap_config,
    device: Option<&mut MaybeUninit<offmap_device>>,
) -> offmap_status {
    let make = |config| {
        // SAFETY: the caller keeps the context alive.
        let cuda = unsafe { Cuda::from_context(context) }?;
        let config = named(config, cuda.ordinal()?);
        Ok(Device::new(cuda, config)?)
    };
    // SAFETY: the caller passes a sized struct.
    unsafe { open(config, device, make) }
}

/// Opens an AMD GPU through HIP. Unless the library was built with the `hip` feature, the status is
/// OFFMAP_ERROR_UNAVAILABLE. `config` may be null.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_open_hip(
    ordinal: u32,
    config: *const offmap_config,
    device: Option<&mut MaybeUninit<offmap_device>>,
) -> offmap_status {
    // SAFETY: the caller passes a sized struct.
    unsafe { open(config, device, |config| Ok(hip(ordinal, config)?)) }
}

#[cfg(feature = "hip")]
fn hip(ordinal: u32, config: Config) -> offmap::Result<Device> {
    Device::new(
        offmap::backend::hip::Hip::new(ordinal as usize)?,
        named(config, ordinal as usize),
    )
}

#[cfg(not(feature = "hip"))]
fn hip(ordinal: u32, _config: Config) -> offmap::Result<Device> {
    Err(Error::Unavailable(format!(
        "cannot open HIP device {ordinal}: this liboffmap was built without HIP; build it with \
         `make clean build HIP=1`"
    )))
}

/// Finalises the device with its own policy, unless that has been done, and ends the handle.
/// Its streams and tickets must still be closed, before or after.
///
/// Blocks: until the deadline. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_close(device: offmap_device) -> offmap_status {
    guard(|| {
        let device = DEVICES.close(device)?;
        device.fini(device.config().fini);
        Ok(())
    })
}

/// Gives the settings in force. `cache_limit` and `copy_threads` stay 0 if nothing set them.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_config(
    device: offmap_device,
    config: *mut offmap_config,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a sized struct.
        let config = required(unsafe { SizedStruct::at(config) }?, "config")?;
        let device = DEVICES.get(device)?;
        config.write(&offmap_config::of(device.config(), device.total_memory()));
        Ok(())
    })
}

/// Collects, and gives the accounts. It works after a fault and after fini.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_stats(
    device: offmap_device,
    stats: *mut offmap_stats,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a sized struct.
        let output = required(unsafe { SizedStruct::at(stats) }?, "stats")?;
        let stats = DEVICES.get(device)?.stats();
        output.write(&offmap_stats {
            size: size_of::<offmap_stats>(),
            live_bytes: stats.live_bytes,
            pending_bytes: stats.pending_bytes,
            cached_bytes: stats.cached_bytes,
            reserved_bytes: stats.reserved_bytes,
            peak_live_bytes: stats.peak_live_bytes,
            peak_reserved_bytes: stats.peak_reserved_bytes,
            allocations: stats.allocations,
            cache_hits: stats.cache_hits,
            driver_allocations: stats.driver_allocations,
            uploaded_bytes: stats.uploaded_bytes,
            downloaded_bytes: stats.downloaded_bytes,
            spilled_maps: stats.spilled_maps,
            spilled_bytes: stats.spilled_bytes,
            peak_spilled_bytes: stats.peak_spilled_bytes,
            staging_bytes: stats.staging_bytes,
            peak_staging_bytes: stats.peak_staging_bytes,
        });
        Ok(())
    })
}

/// Gives the size of the device's memory, and that of the largest map which it has room for. That
/// counts the cache, respects the memory limit and leaves out spilling. Either output may be null.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_memory(
    device: offmap_device,
    total: Option<&mut MaybeUninit<u64>>,
    available: Option<&mut MaybeUninit<u64>>,
) -> offmap_status {
    guard(|| {
        let device = DEVICES.get(device)?;
        if let Some(available) = available {
            available.write(device.available_memory()?);
        }
        write_if_wanted(total, device.total_memory());
        Ok(())
    })
}

/// Waits for all work on all streams, and collects.
///
/// Blocks: for the device. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_synchronize(device: offmap_device) -> offmap_status {
    guard(|| Ok(DEVICES.get(device)?.synchronize()?))
}

/// Reclaims the maps whose work has completed. Other calls do this as they need to.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_collect(device: offmap_device) -> offmap_status {
    guard(|| Ok(DEVICES.get(device)?.collect()?))
}

/// Gives cached memory back to the driver until at most `keep` bytes are left, as far as whole
/// segments allow. Pinned host memory is trimmed likewise.
///
/// Blocks: for the device. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_trim(device: offmap_device, keep: u64) -> offmap_status {
    guard(|| Ok(DEVICES.get(device)?.trim(keep)?))
}

/// Fails with OFFMAP_ERROR_FAULT if a fault has been seen. It asks no driver.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_device_check(device: offmap_device) -> offmap_status {
    guard(|| Ok(DEVICES.get(device)?.fault().map_or(Ok(()), Err)?))
}

/// Tells the device of a fault that the caller met itself, with the driver's code and words. Only
/// the first fault is kept. Waits end with it, and fini abandons the active maps.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_note_fault(
    device: offmap_device,
    code: i32,
    message: *const c_char,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a C string.
        let message = required(unsafe { read_text(message) }, "message")?;
        DEVICES.get(device)?.note_error(Error::fault(code, message));
        Ok(())
    })
}
