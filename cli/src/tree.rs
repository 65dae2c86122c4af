//! Finds the plugins of the installed tree that this executable belongs to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use offmap_protocol::DeviceChoice;

use crate::failure::{Failure, reason};

/// The name under which libgomp looks for an NVIDIA plugin.
pub const NVPTX_PLUGIN: &str = "libgomp-plugin-nvptx.so.1";

/// The directory of the plugins for `device`.
pub fn plugin_directory(device: DeviceChoice) -> Result<PathBuf, Failure> {
    let executable = std::env::current_exe().map_err(|error| {
        Failure::refused(format!("cannot find my own executable: {}", reason(&error)))
    })?;
    let prefix = executable.ancestors().nth(2).unwrap_or(Path::new("/"));
    let directory = prefix.join(match device {
        DeviceChoice::Layer => "lib/offmap/layer",
        _ => "lib/offmap",
    });
    let shown = directory.display();
    if !directory.join(NVPTX_PLUGIN).is_file() {
        return Err(Failure::refused(format!(
            "{shown}/{NVPTX_PLUGIN} is missing; keep bin/ and lib/ together as `make install` lays \
             them, or link to bin/offmap instead of copying it"
        )));
    }
    // The dynamic linker has no way to quote these.
    if shown.to_string().contains([':', ';']) {
        return Err(Failure::refused(format!(
            "{shown} cannot go on LD_LIBRARY_PATH; move offmap to a path without : or ;"
        )));
    }
    Ok(directory)
}

/// The directory to put first on the library path. Unless the user has named the device, it is that
/// of the selectors, which leave a program on GCC's own plugin if offmap does not know its libgomp.
pub fn first_on_library_path(device: DeviceChoice, is_named: bool) -> Result<PathBuf, Failure> {
    let plugins = plugin_directory(device)?;
    Ok(if is_named {
        plugins
    } else {
        plugins.join("auto")
    })
}

/// `LD_LIBRARY_PATH` with `directory` first.
pub fn library_path(directory: PathBuf) -> OsString {
    let mut path = OsString::from(directory);
    // An empty entry would mean the working directory.
    if let Some(rest) = std::env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
        path.push(":");
        path.push(rest);
    }
    path
}
