//! The end of a process, for any offload plugin of libgomp.
//!
//! libgomp finalises its devices in an exit handler. That handler takes locks which other threads
//! may hold while they wait for the device, and it ignores threads that are still launching. So a
//! plugin calls [`install`] to register a handler of its own, which runs earlier. It has the plugin
//! drain its devices until the deadline, waits for the other threads to leave libgomp, and corrects
//! the exit status after a fault.
//!
//! The state is that of the whole process, so plugins that share a copy of this crate share it.

mod before_main;
mod callers;
mod failure;
mod handler;
mod state;
mod thread;

pub use before_main::watch_for_exit_before_main;
pub use callers::{enter, is_in_program, leave, others_are_in_plugin};
pub use failure::{FaultNotice, fail_now};
pub use handler::{catch_up, install, on_exit, stop_if_other_thread_is_exiting};
pub use state::{has_begun, has_drained, is_forked, must_fail, other_thread_is_exiting};
