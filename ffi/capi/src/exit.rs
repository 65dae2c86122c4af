//! What a plugin for libgomp needs at the end of the process. The `offmap-exit` crate does the work.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use offmap_exit::FaultNotice;

use crate::abi::{User, required};
use crate::device::{DEVICES, offmap_device};
use crate::handles::lock;
use crate::status::{guard, offmap_status};
use crate::stream::{bind, offmap_callback};

/// One of the OFFMAP_EXIT_* questions for offmap_exit_query.
pub type offmap_exit_question = u32;

/// Is some thread exiting?
pub const OFFMAP_EXIT_BEGUN: offmap_exit_question = 1;
/// Is the drain at exit over?
pub const OFFMAP_EXIT_DRAINED: offmap_exit_question = 2;
/// Is another thread exiting? If so, report no failure to libgomp, which would call exit again.
pub const OFFMAP_EXIT_BY_OTHER_THREAD: offmap_exit_question = 3;
/// Is this a child that was forked after offmap_exit_install? It must leave the devices alone.
pub const OFFMAP_EXIT_FORKED: offmap_exit_question = 4;
/// Has this thread called offmap_exit_enter, and left again as often?
pub const OFFMAP_EXIT_THREAD_IN_PROGRAM: offmap_exit_question = 5;
/// Is any other thread between offmap_exit_enter and offmap_exit_leave?
pub const OFFMAP_EXIT_OTHERS_IN_PLUGIN: offmap_exit_question = 6;

/// Runs the body of an exported function that has no status to return.
fn run(body: impl FnOnce()) {
    guard(|| {
        body();
        Ok(())
    });
}

/// Prepares for an exit that begins before a device has started. Call it in the first
/// GOMP_OFFLOAD_get_num_devices, after offmap_exit_enter and before starting the driver.
/// If another thread is exiting, the calling thread ends here.
///
/// Blocks: never, unless another thread is exiting.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_watch() {
    run(offmap_exit::watch);
}

/// Follows offmap_exit_watch, once the driver has counted the devices or has failed to start. A
/// plugin with no device then leaves the exit to other plugins.
///
/// Blocks: as offmap_exit_watch does.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_counted(devices: usize) {
    run(|| offmap_exit::counted(devices));
}

/// Call it when GOMP_OFFLOAD_init_device is about to fail. The cause may be another thread's exit,
/// which has shut the driver down and has not reached offmap's handler yet. This waits for that, so
/// that libgomp's answer to the failure cannot change the exit status.
///
/// Blocks: for up to half a second.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_start_failed() {
    run(offmap_exit::wait_for_unseen_exit);
}

/// Puts the handler of offmap_exit_install ahead of those registered since. Call it once, after the
/// first link. CUDA's driver loads its compiler then, and that compiler's exit handlers would
/// otherwise crash a thread that is linking.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_register_again() {
    run(offmap_exit::register_again);
}

/// Has `drain` called at exit, before libgomp finalises the devices. It gets the exit status if
/// that is known, and otherwise 0. It calls offmap_device_begin_exit for each open device, and then
/// offmap_device_drain for each whose policy is to drain. offmap then waits for the other threads
/// to leave libgomp. Call this once, at the start of the first GOMP_OFFLOAD_init_device. A drain or
/// a fini that lasts well past OFFMAP_FINI_TIMEOUT is skipped.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_exit_install(
    drain: Option<unsafe extern "C" fn(user: *mut c_void, status: c_int)>,
    user: *mut c_void,
) -> offmap_status {
    guard(|| {
        let (drain, user) = (required(drain, "drain")?, User::new(user));
        // SAFETY: the caller passes a function and its argument, which stay valid until exit.
        offmap_exit::install(move |status| unsafe { drain(user.get(), status) });
        Ok(())
    })
}

/// Has `fini(user)` called at exit if libgomp is stuck on one of its locks, and so cannot finalise
/// the devices. It finalises those that are still open, and delivers the report. This is optional.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_exit_install_fini(
    fini: offmap_callback,
    user: *mut c_void,
) -> offmap_status {
    // SAFETY: the caller passes a function and its argument, which stay valid until exit.
    guard(|| unsafe { bind(fini, user) }.map(offmap_exit::install_fini))
}

/// Drains now if the process is exiting and the exit handler is going to run too late, as it does
/// when a library's constructor started the device. Call it just after offmap_exit_enter in
/// GOMP_OFFLOAD_unload_image and GOMP_OFFLOAD_fini_device.
///
/// Blocks: until the deadline.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_catch_up() {
    run(offmap_exit::catch_up);
}

/// Answers one question about the end of the process. An unknown question gives false.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_query(question: offmap_exit_question) -> bool {
    let mut answer = false;
    run(|| {
        answer = match question {
            OFFMAP_EXIT_BEGUN => offmap_exit::has_begun(),
            OFFMAP_EXIT_DRAINED => offmap_exit::has_drained(),
            OFFMAP_EXIT_BY_OTHER_THREAD => offmap_exit::other_thread_is_exiting(),
            OFFMAP_EXIT_FORKED => offmap_exit::is_forked(),
            OFFMAP_EXIT_THREAD_IN_PROGRAM => offmap_exit::is_in_program(),
            OFFMAP_EXIT_OTHERS_IN_PLUGIN => offmap_exit::others_are_in_plugin(),
            _ => false,
        }
    });
    answer
}

/// Marks this thread as inside the plugin until offmap_exit_leave, so that exit waits for it to
/// leave libgomp. Put the pair round each entry point. Pairs may nest.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_enter() {
    run(|| std::mem::forget(offmap_exit::enter()));
}

/// Ends this thread's latest offmap_exit_enter.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_leave() {
    run(offmap_exit::leave);
}

/// Ends the calling thread if another is exiting, and otherwise returns. Nothing unwinds, but the
/// thread can be joined. Call it before and after a launch, where libgomp holds no lock.
///
/// Blocks: never, unless another thread is exiting.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_stop_thread() {
    run(offmap_exit::stop_if_other_thread_is_exiting);
}

/// Exits with status 1, or only ends the calling thread if another is exiting. It is for an entry
/// point that has no way to report a failure, and in which libgomp holds no lock.
///
/// Blocks: for ever.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_exit_fail_now() -> ! {
    offmap_exit::fail_now(|| {})
}

/// Calls `print(user)` the first time that any thread announces the fault of this device. Other
/// threads wait for it. `print` may be null if the fault has been printed some other way.
///
/// Set `waited` if the program has waited for the work: an exit status of 0 then becomes 1. Such a
/// call does nothing while another thread is exiting.
///
/// Blocks: while another thread prints.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_exit_announce_fault(
    device: offmap_device,
    waited: bool,
    print: offmap_callback,
    user: *mut c_void,
) -> offmap_status {
    static NOTICES: Mutex<BTreeMap<offmap_device, Arc<FaultNotice>>> = Mutex::new(BTreeMap::new());
    guard(|| {
        DEVICES.get(device)?;
        let notice = lock(&NOTICES).entry(device).or_default().clone();
        // SAFETY: the caller passes a function and its argument.
        let print = || print.into_iter().for_each(|print| unsafe { print(user) });
        match waited {
            true => notice.fail(print),
            false => notice.announce(print),
        }
        Ok(())
    })
}
