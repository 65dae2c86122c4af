//! How an entry point runs its body, and how it tells libgomp of a failure.
//!
//! libgomp answers a failure with `exit(1)`, which needs its device and queue locks. So an entry
//! point that may hold one prints and returns, and only those that hold none exit themselves.

use std::ffi::c_int;
use std::sync::Arc;

use offmap::Error;
use offmap_exit::{other_thread_is_exiting, stop_if_other_thread_is_exiting};

use crate::device::PluginDevice;
use crate::error::{Failure, Outcome, catch_panic};
use crate::sys::lock;
use crate::{gomp, plugin};

/// A running device, with its context current on this thread.
pub fn attach(index: c_int) -> Outcome<Arc<PluginDevice>> {
    let device = plugin::get().device(index)?;
    device.attach_thread()?;
    Ok(device)
}

/// Runs the body of an entry point that uses a device.
pub fn guard<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if offmap_exit::is_forked() {
        return Err("a forked child cannot use its parent's device; call exec first".into());
    }
    catch_panic(|| {
        // The caller may be an exit handler.
        lock::forget_held();
        let _inside = offmap_exit::enter();
        body()
    })
}

pub fn print(failure: &Failure) {
    match failure {
        Failure::Fault => {}
        // The process is about to end under this thread.
        Failure::Device(Error::Closed) if other_thread_is_exiting() => {}
        _ => gomp::get().error(failure),
    }
}

/// Runs an entry point that answers with a flag. While another thread is exiting, a failure would
/// start a second `exit`, so it is passed off as success.
pub fn succeeds(body: impl FnOnce() -> Outcome<()>) -> bool {
    match guard(body) {
        Err(failure) if !other_thread_is_exiting() => {
            print(&failure);
            false
        }
        _ => true,
    }
}

/// Runs an entry point that holds no lock of libgomp's and has no way to fail. Once another thread
/// is exiting, this one does not go back into libgomp, which is about to finalise the device.
pub fn or_exit<T>(body: impl FnOnce() -> Outcome<T>) -> T {
    stop_if_other_thread_is_exiting();
    let value = guard(body).unwrap_or_else(|failure| offmap_exit::fail_now(|| print(&failure)));
    stop_if_other_thread_is_exiting();
    value
}
