//! The end of a process, for any offload plugin of libgomp.
//!
//! libgomp finalises its devices in an exit handler. That handler takes locks which other threads
//! may hold while they wait for the device, and it ignores threads that are still launching. So a
//! plugin calls [`install`] to register a handler of its own, which runs earlier. It has the plugin
//! drain its devices until the deadline, waits for the other threads to leave libgomp, and corrects
//! the exit status after a fault.
//!
//! Some exits cannot finish even so, such as one from a signal handler that interrupted libgomp. A
//! watchdog thread finds those, and has the exit go on without the handler that is stuck.
//!
//! The state is that of the whole process, so plugins that share a copy of this crate share it.

mod callers;
mod crash;
mod failure;
mod glibc;
mod handler;
mod last_thread;
mod late_handler;
mod skip;
mod stack;
mod state;
mod thread;
mod watchdog;

pub use callers::{enter, is_in_program, leave, others_are_in_plugin};
pub use failure::{FaultNotice, fail_now};
pub use glibc::on_exit;
pub use handler::{
    catch_up, counted, install, register_again, stop_if_other_thread_is_exiting, watch,
};
pub use skip::install_fini;
pub use state::{
    has_begun, has_drained, is_forked, must_fail, other_thread_is_exiting, wait_for_unseen_exit,
};
