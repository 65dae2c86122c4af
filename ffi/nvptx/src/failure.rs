//! What goes wrong, and how each kind of entry point tells libgomp.
//!
//! libgomp answers a failure with `exit(1)`, which needs its device and queue locks. So an entry
//! point that may hold one prints and returns, and only those that hold none exit themselves.

use std::fmt;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use offmap::Error;

use crate::accelerator::Accelerator;
use crate::{construct, exit, gomp};

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    Device(Error),
    /// The program asked for something that cannot be done.
    Refused(String),
    /// A kernel fault, which has been printed.
    Fault,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        Self::Refused(message.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(Error::Closed) if exit::has_drained() => f.write_str(
                "the device has been finalised at exit; register this exit handler after the \
                 program's first use of the device, so that it runs in time",
            ),
            Self::Device(Error::Closed) => {
                f.write_str("the device has been shut down; call acc_init before using it again")
            }
            Self::Device(error) => error.fmt(f),
            Self::Refused(message) => f.write_str(message),
            Self::Fault => f.write_str("the device faulted"),
        }
    }
}

impl Accelerator {
    /// Prints the device's fault, once. Programs' tests match its opening.
    pub fn announce(&self, fault: &Error) {
        // Other threads wait for the line, so that their exit does not cut it off.
        self.fault_announced.call_once(|| {
            let text = fault.to_string();
            let text = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
            gomp::get().error(format_args!("cuStreamSynchronize error: {text}"));
        });
    }

    /// For a call that waits: a fault is the program's failure.
    pub fn waited<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        outcome.map_err(|failure| match failure {
            Failure::Device(fault @ Error::Fault { .. }) => {
                if !exit::is_bystander() {
                    self.announce(&self.device.note_error(fault));
                    exit::must_fail();
                }
                Failure::Fault
            }
            other => other,
        })
    }

    /// For a call that only queues work: a fault is printed, and fails the next wait.
    pub fn queued(&self, outcome: Outcome<()>) -> Outcome<()> {
        match outcome {
            Err(Failure::Device(fault @ Error::Fault { .. })) => {
                self.announce(&self.device.note_error(fault));
                Ok(())
            }
            other => other,
        }
    }
}

/// Runs the body of an entry point, so that no panic reaches libgomp.
pub fn guard<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    guard_in_construct(|| construct::send_held().and_then(|()| body()))
}

/// [`guard`] for the entry points that a construct calls between its first upload and its launch.
fn guard_in_construct<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if exit::is_forked() {
        return Err("a forked child cannot use its parent's device; call exec first".into());
    }
    let _inside = exit::callers::enter();
    let panicked = |_| Err("internal error in offmap; please report the message above".into());
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked)
}

/// Prints a line of offmap's own. Unlike `eprintln!`, it does not panic if stderr is full or closed.
pub fn say(message: impl fmt::Display) {
    let _ = std::io::stderr().write_all(format!("offmap: {message}\n").as_bytes());
}

pub fn print(failure: &Failure) {
    match failure {
        Failure::Fault => {}
        // The process is about to end under this thread.
        Failure::Device(Error::Closed) if exit::is_bystander() => {}
        _ => gomp::get().error(failure),
    }
}

/// For an entry point that answers with a flag. While another thread is exiting, a failure would
/// start a second `exit`, so it is passed off as success.
pub fn succeeds(body: impl FnOnce() -> Outcome<()>) -> bool {
    answer(guard(body))
}

/// [`succeeds`] for the entry points of [`guard_in_construct`].
pub fn succeeds_in_construct(body: impl FnOnce() -> Outcome<()>) -> bool {
    answer(guard_in_construct(body))
}

/// What [`succeeds`] answers for the outcome of a [`guard`].
pub fn answer(outcome: Outcome<()>) -> bool {
    match outcome {
        Err(failure) if !exit::is_bystander() => {
            print(&failure);
            false
        }
        _ => true,
    }
}

/// For an entry point that holds no lock of libgomp's and has no way to fail. Once another thread
/// is exiting, this one does not go back into libgomp, which is about to finalise the device.
pub fn or_exit<T>(body: impl FnOnce() -> Outcome<T>) -> T {
    exit::end_if_bystander();
    let outcome = guard_in_construct(body);
    if outcome.is_err() {
        // Another thread that is already in `exit` may end this one, and must fail in its place.
        if !exit::is_bystander() {
            exit::must_fail();
        }
        exit::claim();
    }
    exit::end_if_bystander();
    outcome.unwrap_or_else(|failure| {
        print(&failure);
        // SAFETY: no lock of libgomp's or of ours is held, so the exit handlers can run.
        unsafe { libc::exit(libc::EXIT_FAILURE) }
    })
}
