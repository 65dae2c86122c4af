//! The four entry points that start a kernel, whose parameters depend on libgomp's release.
//!
//! Up to GCC 16 they are given the device and the kernel's argument. GCC 17 keeps their names, and
//! passes a *session* in which it has had the plugin store those two. So each is an indirect
//! function: `dlsym` calls it, and takes its answer as the entry point's address.

use std::ffi::{c_int, c_void};

use super::{openacc, openmp};
use crate::engine::Kernel;
use crate::gomp;
use crate::queues::Queue;

/// libgomp provides the memory, for the time of one launch.
#[repr(C)]
pub struct Session {
    index: c_int,
    /// The device's address of the kernel's argument array, or null.
    variables: *mut c_void,
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_session_size() -> usize {
    size_of::<Session>()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_session_start(session: *mut Session, index: c_int) {
    let variables = std::ptr::null_mut();
    // SAFETY: libgomp passes `session_size` bytes, aligned as `malloc` aligns.
    unsafe { session.write(Session { index, variables }) };
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_session_set_target_var_table(
    session: &mut Session,
    table: *mut c_void,
) {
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
    task: *mut c_void,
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
            session.variables.cast(),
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
    let device = session.variables.cast();
    // SAFETY: these are libgomp's arguments.
    unsafe { openacc::async_exec(kernel, count, host, device, dims, mappings, queue) }
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// Exports `$name`, which libgomp finds only if `$is_offered`.
macro_rules! launch_entry {
    ($name:ident, $without_session:path, $with_session:path, $is_offered:expr) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub extern "C" fn $name() {
            std::arch::naked_asm!(
                concat!(".type ", stringify!($name), ", %gnu_indirect_function"),
                jump!(),
                sym $name::resolve
            );
        }

        mod $name {
            pub extern "C" fn resolve() -> *const () {
                use super::*;
                match gomp::connect().ok().filter(|_| $is_offered) {
                    Some(libgomp) if libgomp.release.has_sessions => $with_session as _,
                    Some(_) => $without_session as _,
                    None => std::ptr::null(),
                }
            }
        }
    };
}

launch_entry!(GOMP_OFFLOAD_run, openmp::run, run, true);
// libgomp ignores `nowait`, as it does for GCC's plugin, only if it does not find this one.
launch_entry!(
    GOMP_OFFLOAD_async_run,
    openmp::async_run,
    async_run,
    openmp::offers_nowait()
);
launch_entry!(GOMP_OFFLOAD_openacc_exec, openacc::exec, exec, true);
launch_entry!(
    GOMP_OFFLOAD_openacc_async_exec,
    openacc::async_exec,
    async_exec,
    true
);
