//! Places in a program's source.

use std::ffi::OsString;
use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::names::Printable;

/// Where something is in a program, as far as that is known. The default is an unknown place.
///
/// It shows as `solver.c:12 in relax`, and `{:#}` adds the directive.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The source file; empty without debugging information.
    pub file: String,
    /// The line, counted from 1; 0 without debugging information.
    pub line: u32,
    /// The function; empty in a stripped program.
    pub function: String,
    /// The directive or the library call on that line; empty unless the source is at hand.
    pub directive: String,
    /// Where there is no line: the executable or library.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub object: String,
    /// Where there is no line: the address in `object`, as `addr2line` takes it.
    #[serde(skip_serializing_if = "is_zero")]
    pub offset: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Place {
    /// Whether anything is known of it.
    pub fn is_known(&self) -> bool {
        self.line != 0 || !self.object.is_empty()
    }

    /// `FILE:LINE`, or `OBJECT+OFFSET` where there is no line.
    pub fn position(&self) -> String {
        if self.line == 0 {
            return format!("{}+{:#x}", Printable(self.object_name()), self.offset);
        }
        // As a compiler that is run in this directory would print it.
        let (here, file) = (std::env::current_dir(), Path::new(&self.file));
        let here = here.ok().filter(|here| here.parent().is_some());
        let file = here.and_then(|here| file.strip_prefix(here).ok()?.to_str());
        format!("{}:{}", Printable(file.unwrap_or(&self.file)), self.line)
    }

    fn object_name(&self) -> &str {
        self.object.rsplit('/').next().unwrap_or_default()
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_known() {
            return f.write_str("an unknown line");
        }
        f.write_str(&self.position())?;
        if !self.function.is_empty() {
            write!(f, " in {}", Printable(&self.function))?;
        }
        if f.alternate() && !self.directive.is_empty() {
            write!(f, ": {}", Printable(&self.directive))?;
        }
        Ok(())
    }
}

/// How to get lines for those of `places` that lack them; `None` if none does.
pub fn debug_hint<'a>(places: impl IntoIterator<Item = &'a Place>) -> Option<String> {
    let mut places = places.into_iter();
    let place = places.find(|place| place.line == 0 && place.is_known())?;
    let object = Printable(place.object_name());
    Some(format!(
        "for source lines, build {object} with -g and do not strip it"
    ))
}

/// An instruction in a file, which any process on the machine can turn into a [`Place`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    /// The executable or library.
    pub object: OsString,
    /// When that file had last been changed; `None` if it was gone.
    pub modified: Option<SystemTime>,
    /// The instruction's address in the file.
    pub offset: u64,
    /// The instruction begins the host version of a region, and stands for the region's directive.
    pub is_region: bool,
}
