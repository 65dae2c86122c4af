//! The four entry points that start a kernel, whose parameters depend on libgomp's release.
//!
//! Up to GCC 16 they are given the device and the kernel's argument. GCC 17 keeps their names, and
//! passes a *session* in which it has had the plugin store those two. So `indirect.c` exports
//! each as an indirect function, whose address is chosen here when libgomp looks it up.

use std::ffi::c_int;
use std::ptr::null;

use super::{openacc, openmp};
use crate::engine::Kernel;
use crate::error::{Failure, catch_panic};
use crate::gomp;
use crate::queues::Queue;

/// libgomp provides the memory, for the time of one launch.
#[repr(C)]
pub struct Session {
    index: c_int,
    /// The device's address of the kernel's argument array, or 0.
    variables: u64,
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_session_size() -> usize {
    size_of::<Session>()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_session_start(session: *mut Session, index: c_int) {
    let variables = 0;
    // SAFETY: libgomp passes `session_size` bytes, aligned as `malloc` aligns.
    unsafe { session.write(Session { index, variables }) };
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_session_set_target_var_table(session: &mut Session, table: u64) {
    session.variables = table;
}

unsafe extern "C" fn run(session: &Session, kernel: &Kernel, options: *const isize) {
    // SAFETY: these are libgomp's arguments.
    unsafe { openmp::run(session.index, kernel, session.variables, options) }
}

unsafe extern "C" fn async_run(
    session: &Session,
    kernel: &Kernel,
    options: *const isize,
    task: usize,
) {
    // SAFETY: these are libgomp's arguments.
    unsafe { openmp::async_run(session.index, kernel, session.variables, options, task) }
}

unsafe extern "C" fn exec(
    session: &Session,
    kernel: &Kernel,
    count: usize,
    host: *const usize,
    dims: &[u32; 3],
    mappings: usize,
) {
    // SAFETY: these are libgomp's arguments.
    unsafe {
        openacc::exec(
            kernel,
            count,
            host,
            session.variables as *const usize,
            dims,
            mappings,
        )
    }
}

unsafe extern "C" fn async_exec(
    session: &Session,
    kernel: &Kernel,
    count: usize,
    host: *const usize,
    dims: &[u32; 3],
    mappings: usize,
    queue: &Queue,
) {
    let device = session.variables as *const usize;
    // SAFETY: these are libgomp's arguments.
    unsafe { openacc::async_exec(kernel, count, host, device, dims, mappings, queue) }
}

/// The form of an entry point that this libgomp calls, or null for a libgomp that is not served.
fn for_this_release(without_session: *const (), with_session: *const ()) -> *const () {
    match catch_panic(|| {
        Ok(gomp::connect()
            .map_err(Failure::Refused)?
            .release
            .has_sessions)
    }) {
        Ok(true) => with_session,
        Ok(false) => without_session,
        Err(_) => null(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn offmap_resolve_run() -> *const () {
    for_this_release(openmp::run as _, run as _)
}

/// libgomp ignores `nowait`, as it does for GCC's plugin, only if it does not find this entry point.
#[unsafe(no_mangle)]
extern "C" fn offmap_resolve_async_run() -> *const () {
    match openmp::offers_nowait() {
        true => for_this_release(openmp::async_run as _, async_run as _),
        false => null(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn offmap_resolve_openacc_exec() -> *const () {
    for_this_release(openacc::exec as _, exec as _)
}

#[unsafe(no_mangle)]
extern "C" fn offmap_resolve_openacc_async_exec() -> *const () {
    for_this_release(openacc::async_exec as _, async_exec as _)
}
