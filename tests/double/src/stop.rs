//! Ends a test that cannot go on.

use std::fmt::Arguments;
use std::io::Write;

/// The exit status of a process that broke a rule.
const STATUS: i32 = 86;

pub fn stop(message: Arguments) -> ! {
    let _ = std::io::stderr().write_all(format!("cuda double: {message}\n").as_bytes());
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(STATUS) }
}
