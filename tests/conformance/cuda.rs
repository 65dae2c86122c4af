//! The CUDA back end, with the driver opened at run time.

use std::ffi::c_void;

use offmap::backend::RawStream;
use offmap::backend::cuda::Cuda;
use offmap::backend::cuda::driver::{self, Handle};
use offmap::{Buffer, Config, Device, Error};

use crate::failures;
use crate::target::{Case, Target, Work, case};

pub const TARGET: Target = Target {
    name: "cuda",
    backend: || Ok(Box::new(Cuda::new(0)?)),
    device: |config| Device::new(Cuda::new(0)?, config),
    enqueue: Some(enqueue),
    cases: &[CASES, failures::CASES],
};

const CASES: &[Case] = &[
    case!(a_missing_gpu_is_named),
    case!(no_context_is_left_current),
];

offmap::cuda_table! {
    struct Calls {
        fn cuCtxGetCurrent(*mut Handle);
        fn cuCtxPushCurrent_v2(*mut c_void);
        fn cuCtxPopCurrent_v2(*mut Handle);
        fn cuLaunchHostFunc(Handle, unsafe extern "C" fn(*mut Work), *mut Work);
    }
}

fn calls() -> Calls {
    // SAFETY: `symbol` reads the driver, which is never closed.
    unsafe { Calls::resolve(driver::symbol) }.unwrap()
}

/// # Safety
///
/// The stream is alive, in the primary context of GPU 0.
pub unsafe fn enqueue(stream: RawStream, work: Work) {
    unsafe extern "C" fn run(work: *mut Work) {
        // SAFETY: the driver passes the box from below, once.
        (unsafe { Box::from_raw(work) })();
    }
    let (calls, cuda) = (calls(), Cuda::new(0).unwrap());
    let work = Box::into_raw(Box::new(work));
    // SAFETY: by this function's contract.
    unsafe {
        assert_eq!((calls.cuCtxPushCurrent_v2)(cuda.context()), 0);
        assert_eq!((calls.cuLaunchHostFunc)(stream.0, run, work), 0);
        assert_eq!((calls.cuCtxPopCurrent_v2)(&mut 0), 0);
    }
}

fn a_missing_gpu_is_named(_: &Target) {
    let count = Cuda::device_count().unwrap();
    let message = format!("there is no CUDA device {count}: the driver has {count}");
    assert_eq!(Cuda::new(count).unwrap_err(), Error::Unavailable(message));
}

fn no_context_is_left_current(target: &Target) {
    let open = target.device;
    let on_a_new_thread = move || {
        let stream = open(Config::default()).unwrap().create_stream().unwrap();
        let buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
        assert_eq!(buffer.to_vec(&stream).unwrap(), [0]);
        let mut current = 1;
        // SAFETY: the driver writes one handle.
        assert_eq!(unsafe { (calls().cuCtxGetCurrent)(&mut current) }, 0);
        current
    };
    assert_eq!(std::thread::spawn(on_a_new_thread).join().unwrap(), 0);
}
