//! The HIP back end.

use std::ffi::c_void;

use hip_runtime_sys::{self as sys, hipError_t, hipStream_t};
use offmap::backend::RawStream;
use offmap::backend::hip::Hip;
use offmap::{Buffer, Config, Device, Error};

use crate::failures;
use crate::rig::Rig;
use crate::target::{Case, Target, Work, case};

pub const TARGET: Target = Target {
    name: "hip",
    backend: || Ok(Box::new(Hip::new(0)?)),
    device: |config| Device::new(Hip::new(0)?, config),
    enqueue: Some(enqueue),
    cases: &[CASES, failures::CASES],
};

const CASES: &[Case] = &[
    case!(a_missing_gpu_is_named),
    case!(expected_failures_leave_no_last_error),
    case!(the_current_device_is_left_alone).only_if(|_| Hip::device_count().is_ok_and(|n| n > 1)),
];

unsafe fn enqueue(stream: RawStream, work: Work) {
    unsafe extern "C" fn run(_: hipStream_t, _: hipError_t, work: *mut c_void) {
        // SAFETY: the runtime passes the box from below, once.
        (unsafe { Box::from_raw(work.cast::<Work>()) })();
    }
    let work = Box::into_raw(Box::new(work)).cast();
    // SAFETY: the caller passes a live stream.
    let code = unsafe { sys::hipStreamAddCallback(stream.0 as _, Some(run), work, 0) };
    assert_eq!(code, hipError_t::hipSuccess);
}

fn a_missing_gpu_is_named(_: &Target) {
    let count = Hip::device_count().unwrap();
    let message = format!("there is no HIP device {count}: the runtime has {count}");
    assert_eq!(Hip::new(count).unwrap_err(), Error::Unavailable(message));
}

fn expected_failures_leave_no_last_error(target: &Target) {
    // SAFETY: the function has no preconditions.
    let is_clean = || unsafe { sys::hipGetLastError() } == hipError_t::hipSuccess;
    let rig = Rig::new(target);
    assert!(!rig.backend.is_pinned(&0) && is_clean());
    let too_much = 2 * rig.backend.total_memory().unwrap();
    assert!(rig.backend.alloc(too_much) == Ok(None) && is_clean());
    let stream = rig.stream();
    let _hold = rig.hold(stream);
    assert!(!rig.is_idle(stream) && is_clean());
}

fn the_current_device_is_left_alone(_: &Target) {
    let device = Device::new(Hip::new(1).unwrap(), Config::default()).unwrap();
    let stream = device.create_stream().unwrap();
    let buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
    assert_eq!(buffer.to_vec(&stream).unwrap(), [0]);
    assert!(device.available_memory().unwrap() < device.total_memory());
    let mut current = -1;
    // SAFETY: the runtime writes one integer.
    let code = unsafe { sys::hipGetDevice(&mut current) };
    assert_eq!((code, current), (hipError_t::hipSuccess, 0));
}
