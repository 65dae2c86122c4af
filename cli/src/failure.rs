//! The command's own exit statuses, and how it speaks.

use std::ffi::OsStr;
use std::io::{self, Write};

use offmap_protocol::Printable;

/// `--check` found a mistake.
pub const CHECK_FAILED: u8 = 120;
/// offmap itself could not do as asked. This and the next two are as in `env` and `timeout`.
pub const REFUSED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// One line for the user, and the status to exit with.
#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    pub fn refused(message: impl Into<String>) -> Self {
        let (status, message) = (REFUSED, message.into());
        Self { status, message }
    }

    pub fn cannot_run(program: &OsStr, error: &io::Error) -> Self {
        let missing = error.kind() == io::ErrorKind::NotFound;
        Self {
            status: if missing { NOT_FOUND } else { CANNOT_RUN },
            message: format!("cannot run {}: {}", program.display(), reason(error)),
        }
    }
}

/// The words of `error`, without its number.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

/// Prints one line on stderr.
pub fn say(message: &str) {
    tell(&format!("offmap: {}\n", Printable(message)));
}

/// Prints whole lines on stderr in one write, so that the ranks of a job do not mix theirs.
pub fn tell(lines: &str) {
    // A closed stderr must not change the program's status.
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Prints on stdout. A reader that has seen enough is no failure.
pub fn print(text: &[u8]) -> Result<(), Failure> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::refused(format!(
            "cannot write to stdout: {}",
            reason(&error)
        ))),
        _ => Ok(()),
    }
}
