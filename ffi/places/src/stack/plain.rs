//! Walks any code's frames, with libgcc's unwinder.

use std::ffi::{c_int, c_void};

/// The first return address that is `wanted`, from the innermost frame outwards.
///
/// This uses libgcc's unwinder, which can walk any code, and takes a few microseconds.
pub fn find(mut wanted: impl FnMut(usize) -> bool) -> Option<usize> {
    type Visit<'a> = &'a mut dyn FnMut(usize) -> bool;
    type Trace = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(trace: Trace, data: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn each(frame: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: the unwinder describes one frame, and passes on the pointer given below. Any
        // result but 0 stops it.
        unsafe { (*visit.cast::<Visit>())(_Unwind_GetIP(frame)).into() }
    }
    let mut found = None;
    let mut visit: Visit = &mut |address| {
        found = Some(address).filter(|&address| address != 0 && wanted(address));
        found.is_some()
    };
    // SAFETY: `each` takes the pointer as the `Visit` that it is.
    unsafe { _Unwind_Backtrace(each, (&raw mut visit).cast()) };
    found
}
