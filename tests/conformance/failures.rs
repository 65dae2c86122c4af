//! How a GPU back end reads its driver's failures, and keeps out of a graph capture. These run on
//! the driver double, which is also behind the HIP runtime of the tests.

use std::ffi::{CStr, c_char, c_int};

use offmap::backend::cuda::Cuda;
use offmap::backend::cuda::driver::{self, Handle};
use offmap::{Error, FiniPolicy, StreamOptions};

use crate::target::{Case, Target, case, settings};

// Each is alone, because the double stops looking for leaks once it has injected a failure.
pub const CASES: &[Case] = &[
    case!(an_unknown_code_is_reported)
        .alone()
        .only_if(on_double),
    case!(a_kernel_fault_is_a_fault).alone().only_if(on_double),
    case!(one_failed_query_is_no_fault)
        .alone()
        .only_if(on_double),
    case!(a_capture_is_not_invalidated)
        .alone()
        .only_if(on_double),
];

fn on_double(_: &Target) -> bool {
    driver::symbol("double_fail").is_some()
}

fn fail_next(call: &CStr, code: c_int) {
    type Fail = unsafe extern "C" fn(*const c_char, u64, c_int, c_int);
    let address = driver::symbol("double_fail").unwrap();
    // SAFETY: that is the signature in double.h.
    unsafe { std::mem::transmute::<std::ptr::NonNull<_>, Fail>(address)(call.as_ptr(), 1, code, 0) }
}

fn an_unknown_code_is_reported(target: &Target) {
    let device = (target.device)(settings()).unwrap();
    fail_next(c"cuStreamCreate", 12345);
    let error = device.create_stream().unwrap_err();
    assert!(
        matches!(error, Error::Driver { code: 12345, .. }),
        "{error}"
    );
    assert!(device.create_stream().is_ok());
}

fn a_kernel_fault_is_a_fault(target: &Target) {
    let device = (target.device)(settings()).unwrap();
    let stream = device.create_stream().unwrap();
    let map = stream.alloc(1).unwrap();
    fail_next(c"cuMemsetD8Async", 700);
    let error = stream.fill(map, 0, 1).unwrap_err();
    assert!(matches!(error, Error::Fault { code: 700, .. }), "{error}");
    assert_eq!(device.fini(FiniPolicy::default()).error, Some(error));
}

fn one_failed_query_is_no_fault(target: &Target) {
    let device = (target.device)(settings()).unwrap();
    let stream = device.create_stream().unwrap();
    stream.fill(stream.alloc(1).unwrap(), 0, 1).unwrap();
    fail_next(c"cuEventQuery", 999);
    let error = stream.synchronize().unwrap_err();
    assert!(matches!(error, Error::Driver { code: 999, .. }), "{error}");
    assert_eq!((stream.synchronize(), device.fault()), (Ok(()), None));
}

offmap::cuda_table! {
    struct Capture {
        fn cuCtxSetCurrent(Handle);
        fn cuStreamBeginCapture_v2(Handle, u32);
        fn cuStreamEndCapture(Handle, *mut Handle);
    }
}

/// The captured stream is a blocking one, so the default stream is out of bounds too.
fn a_capture_is_not_invalidated(target: &Target) {
    let (device, cuda) = ((target.device)(settings()).unwrap(), Cuda::new(0).unwrap());
    let mut blocking = StreamOptions::default();
    blocking.blocking = true;
    let captured = device.create_stream_with(&blocking).unwrap();
    let other = device.create_stream().unwrap();
    let use_device = || {
        let map = device.alloc_untracked(8 << 20).unwrap();
        other.fill(map, 1, 1).unwrap();
        other.synchronize().unwrap();
        device.release(map.id).unwrap();
        device.collect().unwrap();
        assert_eq!(captured.poll(), Ok(false));
        assert!(matches!(captured.synchronize(), Err(Error::Unavailable(_))));
    };
    // SAFETY: `symbol` reads the driver, the handles are live, and the last call writes one.
    unsafe {
        let (calls, raw) = (
            Capture::resolve(driver::symbol).unwrap(),
            captured.expose().0,
        );
        assert_eq!((calls.cuCtxSetCurrent)(cuda.context() as Handle), 0);
        for mode in 0..3 {
            assert_eq!((calls.cuStreamBeginCapture_v2)(raw, mode), 0);
            use_device();
            std::thread::scope(|scope| drop(scope.spawn(use_device)));
            assert_eq!((calls.cuStreamEndCapture)(raw, &mut 0), 0);
        }
    }
    assert_eq!((device.synchronize(), device.fault()), (Ok(()), None));
}
