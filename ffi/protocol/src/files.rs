//! What kind of file a path names.

use std::fs;
use std::path::Path;

/// Whether `path` is a device, a pipe or an open descriptor, which a rename must not replace.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    descriptors.iter().any(|name| path.starts_with(name))
        || fs::metadata(path).is_ok_and(|found| !found.is_file())
}
