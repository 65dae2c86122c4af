//! Identity, devices and images.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use offmap::Error;
use offmap_protocol::{Operation, Process};

use super::boundary::{attach, guard, print, succeeds};
use crate::engine::Module;
use crate::error::{Failure, Outcome, catch_panic, warn};
use crate::gomp::image::{self, Image};
use crate::sys::lock::Mutex;
use crate::{gomp, plugin};

const TYPE_NVPTX: c_int = 5;

/// The start and the end of an entry of the table that `load_image` returns.
type AddressPair = [u64; 2];

/// libgomp refuses the plugin unless this is its own number, which 0 never is.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_version() -> c_uint {
    let libgomp = catch_panic(|| gomp::connect().map_err(Failure::Refused));
    let version = libgomp.map(|libgomp| libgomp.release.interface_version);
    version
        .inspect_err(|why| warn(format_args!("{why}, so it offers no device")))
        .unwrap_or(0)
}

/// This one is not libgomp's. The selector asks it, and takes GCC's own plugin if the answer is
/// yes. Of the ranks of a job, only the first says so.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_offmap_declines() -> bool {
    let libgomp = catch_panic(|| gomp::connect().map_err(Failure::Refused));
    if let Err(why) = &libgomp
        && Process::current().rank.is_none_or(|rank| rank == 0)
    {
        warn(format_args!(
            "{why}, so the program stays on GCC's own plugin"
        ));
    }
    libgomp.is_err()
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_name() -> *const c_char {
    c"nvptx".as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_type() -> c_int {
    TYPE_NVPTX
}

/// -1 means that there are devices, but none that meets the program's `requires` directives.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_num_devices(requires: MaybeUninit<c_uint>) -> c_int {
    let count = catch_panic(|| {
        let requires = match gomp::get().release.passes_requirements {
            // SAFETY: this release passes the argument.
            true => unsafe { requires.assume_init() },
            false => 0,
        };
        Ok(match plugin::get().device_count() {
            0 => 0,
            _ if !plugin::get().accept_requirements(requires) => -1,
            count => count as c_int,
        })
    });
    count.inspect_err(|why| warn(why)).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_init_device(index: c_int) -> bool {
    let _ = catch_panic(|| {
        plugin::get().install_exit_handler();
        Ok(())
    });
    succeeds(|| {
        let outcome = plugin::get().start(index);
        // A driver that has shut down reports a fault. An exit can run the driver's handler while
        // the driver is starting, before ours is ahead of it.
        if let Err(Failure::Device(Error::Fault { .. })) = outcome {
            offmap_exit::wait_for_unseen_exit();
        }
        outcome
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_fini_device(index: c_int) -> bool {
    offmap_exit::is_forked() || succeeds(|| plugin::get().stop(index))
}

/// libgomp keeps the text for good. Given null, it makes up a name from the device's number.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_uid(index: c_int) -> *mut c_char {
    let text = guard(|| {
        let device = plugin::get().device(index)?;
        Ok(device.context.engine.gpu().and_then(|gpu| gpu.unique_id()))
    });
    let text = text.ok().flatten().and_then(|text| CString::new(text).ok());
    text.map_or(null_mut(), CString::into_raw)
}

/// The table that libgomp expects: the kernels, the variables, and last the control variables.
fn address_table(module: &Module) -> Vec<AddressPair> {
    let handles = module
        .kernels
        .iter()
        .map(|kernel| &raw const *kernel as u64);
    let ranges = handles.map(|handle| handle..handle + 1);
    let ranges = ranges.chain(module.variables.iter().chain([&module.icvs]).cloned());
    ranges.map(|range| [range.start, range.end]).collect()
}

/// A copy of a table that is not empty, in memory that libgomp can `free`.
fn for_libgomp<T: Copy>(table: &[T]) -> Outcome<*mut T> {
    // SAFETY: the copy fills a new allocation of exactly that size.
    unsafe {
        let copy = libc::calloc(table.len(), size_of::<T>()).cast::<T>();
        if copy.is_null() {
            return Err("out of host memory".into());
        }
        copy.copy_from_nonoverlapping(table.as_ptr(), table.len());
        Ok(copy)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_load_image(
    index: c_int,
    version: c_uint,
    descriptor: *const c_void,
    table: *mut *mut AddressPair,
    reverse: MaybeUninit<*mut *mut u64>,
    indirect: MaybeUninit<*const u64>,
) -> c_int {
    let loaded = guard(|| {
        let release = gomp::get().release;
        // SAFETY: libgomp passes a registered image with its version.
        let image = unsafe { Image::read(version, descriptor) }?;
        let reverse = match release.has_reverse_offload {
            // SAFETY: this release passes null or a place for the table.
            true => unsafe { reverse.assume_init() },
            false => null_mut(),
        };
        let has_indirect = release.has_indirect_functions;
        // SAFETY: such a release passes null or the host's side of the image's list.
        let indirect = unsafe {
            let start = has_indirect.then(|| indirect.assume_init());
            let start = start.filter(|start| !start.is_null());
            start.map_or(&[][..], |start| image::array(start, image.indirect_count))
        };
        let device = attach(index)?;
        let context = &device.context;
        let _call = context.observer.call(Operation::Link);
        let load = || {
            let module = context.with_room(|| context.engine.load(&image, &context.settings))?;
            context.check.load(&module);
            if !reverse.is_null() {
                let addresses = device.regions.reverse.connect(context, &module)?;
                if addresses.is_some() {
                    device.copies.allow_reverse_offload()?;
                }
                let addresses = addresses.as_deref().map_or(Ok(null_mut()), for_libgomp)?;
                // SAFETY: libgomp passed a place for this table.
                unsafe { reverse.write(addresses) };
            }
            device.regions.keep_room_for(&module);
            device.runtimes.start(&module, indirect)?;
            Outcome::Ok(address_table(&module))
        };
        let pairs = context.fail_on_fault(load())?;
        // SAFETY: libgomp passes a place for the table.
        unsafe { table.write(for_libgomp(&pairs)?) };
        Ok(pairs.len() as c_int)
    });
    loaded.inspect_err(print).unwrap_or(-1)
}

/// Never fails: under `dlclose`, libgomp would exit holding a lock that exit needs.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_unload_image(
    index: c_int,
    _: c_uint,
    descriptor: *const c_void,
) -> bool {
    if !offmap_exit::is_forked() {
        succeeds(|| plugin::get().device(index)?.unload(descriptor as usize));
    }
    true
}

/// The address of a copy of `text` that outlives `acc_shutdown`.
fn lasting(text: &CStr) -> usize {
    static TEXTS: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let mut texts = TEXTS.lock();
    texts.insert(text.into());
    texts.get(text).map_or(0, |text| text.as_ptr() as usize)
}

/// The answer is a size or a string, in one word.
#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_get_property(index: c_int, property: c_int) -> usize {
    const MEMORY: c_int = 1;
    const FREE_MEMORY: c_int = 2;
    const NAME: c_int = 0x1_0001;
    const VENDOR: c_int = 0x1_0002;
    const DRIVER: c_int = 0x1_0003;
    let answer = guard(|| {
        let Ok(running) = plugin::get().device(index) else {
            return Ok(0);
        };
        let (device, engine) = (&running.context.device, &running.context.engine);
        let gpu = engine.gpu();
        Ok(match property {
            MEMORY => device.total_memory() as usize,
            FREE_MEMORY => device.available_memory()? as usize,
            NAME => lasting(engine.name()),
            VENDOR => gpu.map_or(c"offmap", |_| c"Nvidia").as_ptr() as usize,
            DRIVER => lasting(gpu.map_or(c"offmap", |gpu| &gpu.driver_version)),
            _ => 0,
        })
    });
    answer.inspect_err(print).unwrap_or(0)
}
