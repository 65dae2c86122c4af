//! Tells whether a host address is on a stack, whose frame may be gone before anything waits.

use std::cell::Cell;
use std::mem::MaybeUninit;

/// The largest main stack that is recognised from other threads when its size has no limit.
const UNLIMITED: usize = 1 << 32;

/// Whether `address` is on this thread's stack or the main thread's.
pub fn holds(address: *const u8) -> bool {
    thread_local! {
        static STACKS: Cell<Option<[(usize, usize); 2]>> = const { Cell::new(None) };
    }
    let stacks = STACKS.get().unwrap_or_else(|| [own_stack(), main_stack()]);
    STACKS.set(Some(stacks));
    (stacks.iter()).any(|(start, size)| (address as usize).wrapping_sub(*start) < *size)
}

/// Its start and size. If those cannot be learnt, every address counts.
fn own_stack() -> (usize, usize) {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they have been initialised.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return (0, usize::MAX);
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    (start as usize, size)
}

fn main_stack() -> (usize, usize) {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: the first call writes one `rlimit`, and the second has no preconditions. The kernel
    // puts the executable's name at the top of the main stack.
    let top = unsafe {
        libc::getrlimit(libc::RLIMIT_STACK, &mut limit);
        libc::getauxval(libc::AT_EXECFN) as usize
    };
    let size = (limit.rlim_cur as usize).min(UNLIMITED).min(top);
    (top - size, size)
}
