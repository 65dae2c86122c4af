//! How a process tells the command that its report could not be written.
//!
//! Without this, a full disk or a limit on file sizes would look like a program that made no
//! mistake. Writing is what has failed, so the process removes an empty file that the command made.

use std::fs::{self, File};
use std::io;
use std::path::Path;

const MARK: &str = "nothing-lost";

/// Prepares the command's `directory`, before any process can report to it.
pub fn watch_for_loss(directory: &Path) -> io::Result<()> {
    File::create(directory.join(MARK)).map(drop)
}

/// Records that the report `piece`, in the command's directory, could not be written.
pub fn note_loss(piece: &Path) {
    // If this fails, the mark or the whole directory has gone already.
    let _ = fs::remove_file(piece.with_file_name(MARK));
}

/// Whether some process could not leave its report in `directory`.
pub fn is_any_lost(directory: &Path) -> bool {
    !directory.join(MARK).exists()
}
