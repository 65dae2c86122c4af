//! Start-up, shutdown, error texts and the properties of devices.

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use crate::call::{Out, call, in_forked_child};
use crate::code::{self, Code, Result, require};
use crate::settings::SETTINGS;
use crate::state::{Locked, Phase};
use crate::{leaks, rules};

pub const MULTIPROCESSORS: c_int = 4;
pub const THREADS_PER_BLOCK: c_int = 1024;

pub fn exists(device: c_int) -> Result {
    if (0..SETTINGS.devices).contains(&device) {
        Ok(())
    } else {
        Err(code::INVALID_DEVICE)
    }
}

/// Exit handlers registered before `cuInit` run after this one, and find the driver gone.
extern "C" fn shut_down() {
    if !in_forked_child() {
        // SAFETY: a null stream means all of them. A failed check would otherwise lose output.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let mut state = Locked::new();
        state.phase = Phase::ShutDown;
        leaks::check(&state);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Code {
    call("cuInit", |call| {
        require(flags == 0)?;
        // A mistyped rule is named now, and not only at the first breach.
        LazyLock::force(&rules::ALLOWED);
        if SETTINGS.devices <= 0 {
            return Err(code::NO_DEVICE);
        }
        if std::mem::replace(&mut call.phase, Phase::Initialised) == Phase::Loaded {
            // SAFETY: the library is never unloaded.
            unsafe { libc::atexit(shut_down) };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Code {
    call("cuDriverGetVersion", |_| version.set(12090))
}

/// As in the real driver, an unknown code has a null text.
fn give_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Code {
    let stored = out.set(text.map_or(std::ptr::null(), CStr::as_ptr));
    stored.and(require(text.is_some())).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: Code, out: Out<*const c_char>) -> Code {
    give_text(out, code::describe(code).map(|(name, _)| name))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: Code, out: Out<*const c_char>) -> Code {
    give_text(out, code::describe(code).map(|(_, text)| text))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Code {
    call("cuDeviceGetCount", |_| count.set(SETTINGS.devices))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Code {
    call("cuDeviceGet", |_| {
        exists(ordinal).and_then(|()| device.set(ordinal))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int) -> Code {
    call("cuDeviceGetName", |_| {
        exists(device)?;
        require(!name.is_null() && room > 0)?;
        // SAFETY: the client gives `room` bytes, and the format takes one integer.
        unsafe { libc::snprintf(name, room as usize, c"CUDA double %d".as_ptr(), device) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) -> Code {
    call("cuDeviceGetUuid", |_| {
        exists(device)?;
        uuid.set(((0xd0_0b1e_u128 << 104) + device as u128).to_be_bytes())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: c_int) -> Code {
    cuDeviceGetUuid_v2(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) -> Code {
    call("cuDeviceTotalMem", |_| {
        exists(device).and_then(|()| bytes.set(SETTINGS.capacity))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, attribute: u32, device: c_int) -> Code {
    call("cuDeviceGetAttribute", |_| {
        exists(device)?;
        value.set(match attribute {
            1..=3 => THREADS_PER_BLOCK, // threads per block; block x and y
            4 => 64,                    // block z
            5 | 11 => c_int::MAX,       // grid x; pitch
            6 | 7 => 65535,             // grid y and z
            8 => 48 << 10,              // shared memory per block
            9 | 12 | 82 => 64 << 10,    // constant memory; registers per block and multiprocessor
            10 => 32,                   // warp size
            13 => 1_000_000,            // clock rate in kHz
            16 => MULTIPROCESSORS,
            33 => device,         // PCI bus
            39 => 2048,           // threads per multiprocessor
            40 => 2,              // copy engines
            75 => 9,              // compute capability, major
            81 | 97 => 227 << 10, // shared memory per multiprocessor, and per block on request
            106 => 32,            // blocks per multiprocessor
            // Overlap, mapped memory, concurrent kernels, unified addresses, managed memory,
            // concurrent access to it, and registration.
            15 | 19 | 31 | 41 | 83 | 89 | 99 => 1,
            _ if (1..=143).contains(&attribute) => 0,
            _ => return Err(code::INVALID_VALUE),
        })
    })
}
