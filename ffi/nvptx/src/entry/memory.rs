//! Blocks and copies. libgomp usually holds its device lock. Its pointers are taken as 64-bit words.

use std::ffi::c_int;

use offmap::Error;

use super::boundary::{attach, guard, print, succeeds};
use crate::data::Transfer;
use crate::error::Failure;
use crate::plugin;
use crate::queues::Queue;
use crate::sys::thread::IN_CALLBACK;

/// An address for a block that will never be touched, because every use of the device fails.
/// It is outside any address space, so it is nobody's memory.
const PLACEHOLDER: u64 = 1 << 62;

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_alloc(index: c_int, bytes: usize) -> u64 {
    if bytes == 0 {
        return 0;
    }
    match guard(|| attach(index)?.blocks.alloc(bytes)) {
        Ok(address) => address,
        // A null would end the program, which only a wait may do after a fault, and which only one
        // thread may do.
        Err(Failure::Device(Error::Fault { .. })) => PLACEHOLDER,
        Err(_) if offmap_exit::other_thread_is_exiting() => PLACEHOLDER,
        Err(failure) => {
            print(&failure);
            0
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_free(index: c_int, address: u64) -> bool {
    if offmap_exit::is_forked() || address == PLACEHOLDER {
        return true;
    }
    let freed = succeeds(|| {
        let device = plugin::get().device(index);
        match device.and_then(|device| device.blocks.free(address)) {
            // Fini has dealt with every block.
            Err(Failure::Device(Error::Closed)) => Ok(()),
            outcome => outcome,
        }
    });
    // From a callback, libgomp would answer a failure by releasing a lock that it may not hold.
    freed || IN_CALLBACK.get()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_host2dev(
    index: c_int,
    to: u64,
    from: u64,
    len: usize,
) -> bool {
    let copy = Transfer::new(from, to, len);
    // SAFETY: libgomp passes readable host memory.
    succeeds(|| unsafe { attach(index)?.copies.upload(copy, None) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_dev2host(
    index: c_int,
    to: u64,
    from: u64,
    len: usize,
) -> bool {
    let copy = Transfer::new(to, from, len);
    // SAFETY: libgomp passes writable host memory.
    succeeds(|| unsafe { attach(index)?.copies.download(copy, None) })
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_dev2dev(index: c_int, to: u64, from: u64, len: usize) -> bool {
    succeeds(|| attach(index)?.copies.copy(to, from, len, None))
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_memset(index: c_int, to: u64, value: c_int, len: usize) -> bool {
    succeeds(|| attach(index)?.copies.fill(to, value as u8, len))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_async_host2dev(
    index: c_int,
    to: u64,
    from: u64,
    len: usize,
    queue: &Queue,
) -> bool {
    let copy = Transfer::new(from, to, len);
    // SAFETY: libgomp passes host memory that is readable until the copy has been waited for.
    succeeds(|| unsafe { attach(index)?.copies.upload(copy, Some(queue)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_openacc_async_dev2host(
    index: c_int,
    to: u64,
    from: u64,
    len: usize,
    queue: &Queue,
) -> bool {
    let copy = Transfer::new(to, from, len);
    // SAFETY: libgomp passes host memory that is writable until the copy has been waited for.
    succeeds(|| unsafe { attach(index)?.copies.download(copy, Some(queue)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_openacc_async_dev2dev(
    index: c_int,
    to: u64,
    from: u64,
    len: usize,
    queue: &Queue,
) -> bool {
    succeeds(|| attach(index)?.copies.copy(to, from, len, Some(queue)))
}
