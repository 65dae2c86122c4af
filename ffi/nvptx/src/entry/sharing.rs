//! Managed and page-locked memory, from libgomp 16.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use offmap_exit::is_forked;

use super::boundary::{attach, guard, print, succeeds};
use crate::plugin;

/// libgomp starts this device before it asks for page-locked memory.
const FIRST_DEVICE: c_int = 0;

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_managed_alloc(index: c_int, bytes: usize) -> *mut c_void {
    let address = guard(|| attach(index)?.blocks.alloc_managed(bytes));
    address.inspect_err(print).unwrap_or(0) as *mut c_void
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_managed_free(index: c_int, address: *mut c_void) -> bool {
    // SAFETY: libgomp frees what `managed_alloc` gave it.
    is_forked() || succeeds(|| unsafe { attach(index)?.blocks.free_managed(address as u64) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_page_locked_host_alloc(
    memory: *mut *mut c_void,
    bytes: usize,
) -> bool {
    let mut allocated = null_mut();
    let answered = bytes == 0
        || succeeds(|| {
            allocated = attach(FIRST_DEVICE)?.blocks.alloc_page_locked(bytes)?;
            Ok(())
        });
    // SAFETY: libgomp passes a place for the pointer.
    unsafe { memory.write(allocated) };
    answered
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_page_locked_host_free(memory: *mut c_void) -> bool {
    // SAFETY: libgomp frees what `page_locked_host_alloc` gave it.
    is_forked() || succeeds(|| unsafe { attach(FIRST_DEVICE)?.blocks.free_page_locked(memory) })
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_is_accessible_ptr(
    index: c_int,
    start: *const c_void,
    len: usize,
) -> c_int {
    let reached = guard(|| match (start as u64).checked_add(len as u64) {
        Some(_) if plugin::get().shares_all_memory.load(Relaxed) => Ok(true),
        Some(end) => attach(index)?.blocks.can_reach(start as u64, end),
        None => Ok(false),
    });
    reached.inspect_err(print).unwrap_or(false).into()
}
