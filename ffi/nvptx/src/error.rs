//! What can go wrong in the plugin. `entry::boundary` decides how libgomp hears of it.

use std::fmt;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use offmap::Error;

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    Device(Error),
    /// The program asked for something that cannot be done.
    Refused(String),
    /// A kernel has faulted, and the fault has already been printed.
    Fault,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Refused(message)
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
            Self::Device(Error::Closed) if offmap_exit::has_drained() => f.write_str(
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

/// The plugin's one panic boundary. Every function that C calls runs its body in here.
pub fn catch_panic<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let panicked = |_| Err("internal error in offmap; please report the message above".into());
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked)
}

/// Prints a line of offmap's own. Unlike `eprintln!`, it does not panic if stderr is full or closed.
pub fn warn(message: impl fmt::Display) {
    let _ = std::io::stderr().write_all(format!("offmap: {message}\n").as_bytes());
}
