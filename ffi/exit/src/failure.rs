//! How a fault or another failure ends the process: with one message and status 1.

use std::sync::Once;

use crate::handler::stop_second_exit;
use crate::state;

/// Makes sure that the fault of one device is printed once, however many threads find it.
pub struct FaultNotice(Once);

impl Default for FaultNotice {
    fn default() -> Self {
        Self(Once::new())
    }
}

impl FaultNotice {
    /// Calls `print` the first time. Other threads wait for it, so that their exit cannot cut the
    /// message off.
    pub fn announce(&self, print: impl FnOnce()) {
        self.0.call_once_force(|_| print());
    }

    /// Announces a fault in work that the program has waited for, so the process must not end with
    /// status 0. It does nothing while another thread is exiting, since that one decides the status.
    pub fn fail(&self, print: impl FnOnce()) {
        if !state::other_thread_is_exiting() {
            self.announce(print);
            state::must_fail();
        }
    }
}

/// Calls `print` and exits with status 1. If another thread is exiting, this one just ends. The
/// caller must hold no lock of libgomp's or the plugin's, because the exit handlers take them.
pub fn fail_now(print: impl FnOnce()) -> ! {
    // A thread that is in `exit` but has not reached our handler may yet end this one, and must then
    // fail in its place.
    if !state::other_thread_is_exiting() {
        state::must_fail();
    }
    state::claim();
    stop_second_exit();
    print();
    // SAFETY: `exit` has no preconditions, and our handler stops any second thread that calls it.
    unsafe { libc::exit(libc::EXIT_FAILURE) }
}
