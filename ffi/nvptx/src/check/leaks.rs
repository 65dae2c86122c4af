//! The blocks that GCC itself may leave allocated, however correct the program is.

use crate::gomp;
use crate::sys::loaded;

/// The size of a block that holds a few members of a structure. Fortran's may be descriptors.
const FEW_MEMBERS: u64 = 128;
const FEW_FORTRAN_MEMBERS: u64 = 1024;
/// What libgomp adds to a block so that it can align it.
const PADDING: u64 = 7;

/// Whether the block of `bytes` that the calling libgomp is allocating is one of those.
pub fn is_libgomps(bytes: u64) -> bool {
    let libgomp = gomp::get();
    // libgomp never frees the block of a function's `declare copyin`, or an OpenMP block that holds two
    // members of one structure. The program cannot leak the block of a construct, and a small one of
    // `enter data` most likely holds such members.
    let is_small = || match bytes {
        ..=FEW_MEMBERS => true,
        _ => bytes <= FEW_FORTRAN_MEMBERS && loaded::fortran_calls(c"GOMP_target_enter"),
    };
    let may_leak = |caller: &usize| {
        libgomp.constructs.contains(caller) || *caller == libgomp.enter_data && is_small()
    };
    // gfortran 16 counts two references to an array's descriptor, and `delete` releases one.
    let is_descriptor = (1..=15).any(|rank| bytes == 40 + 24 * rank + PADDING);
    offmap_places::calling_functions().iter().any(may_leak)
        || is_descriptor && loaded::fortran_calls(c"GOACC_enter")
}
