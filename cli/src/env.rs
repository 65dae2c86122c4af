//! `offmap env`: the environment of `offmap run`, for a job script or a module file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::builder::PossibleValue;
use clap::{ArgMatches, ValueEnum};

use crate::failure::{Failure, print};
use crate::{machine, options, tree};

/// The language of the lines.
#[derive(Debug, Clone, Copy)]
pub enum Format {
    Sh,
    Tcl,
    Lua,
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Sh, Self::Tcl, Self::Lua]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Sh => PossibleValue::new("sh").aliases(["bash", "zsh"]),
            Self::Tcl => PossibleValue::new("tcl").alias("module"),
            Self::Lua => PossibleValue::new("lua").alias("lmod"),
        })
    }
}

impl Format {
    fn quote(self, value: &OsStr) -> Vec<u8> {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-%+".contains(byte);
        let bytes = value.as_bytes();
        let mark = match self {
            Self::Sh | Self::Tcl if !bytes.is_empty() && bytes.iter().all(plain) => {
                return bytes.to_vec();
            }
            Self::Sh => b'\'',
            Self::Tcl | Self::Lua => b'"',
        };
        let mut quoted = vec![mark];
        for &byte in bytes {
            match (self, byte) {
                (Self::Sh, b'\'') => quoted.extend(br"'\''"),
                (Self::Tcl | Self::Lua, b'\n') => quoted.extend(br"\n"),
                (Self::Tcl, b'"' | b'\\' | b'$' | b'[' | b']' | b'{' | b'}')
                | (Self::Lua, b'"' | b'\\') => quoted.extend([b'\\', byte]),
                _ => quoted.push(byte),
            }
        }
        quoted.push(mark);
        quoted
    }

    fn set(self, name: &str, value: &OsStr) -> Vec<u8> {
        match self {
            Self::Sh => self.line(&format!("export {name}="), value, ""),
            Self::Tcl => self.line(&format!("setenv {name} "), value, ""),
            Self::Lua => self.line(&format!("setenv(\"{name}\", "), value, ")"),
        }
    }

    fn prepend_library_path(self, directory: &OsStr) -> Vec<u8> {
        let rest = "\"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"";
        match self {
            Self::Sh => self.line("export LD_LIBRARY_PATH=", directory, rest),
            Self::Tcl => self.line("prepend-path LD_LIBRARY_PATH ", directory, ""),
            Self::Lua => self.line("prepend_path(\"LD_LIBRARY_PATH\", ", directory, ")"),
        }
    }

    fn line(self, before: &str, value: &OsStr, after: &str) -> Vec<u8> {
        [
            before.as_bytes(),
            &self.quote(value),
            after.as_bytes(),
            b"\n",
        ]
        .concat()
    }
}

/// Prints the library path, the device, and the settings given as flags.
pub fn env(arguments: &ArgMatches) -> Result<u8, Failure> {
    let settings = options::settings(arguments)?;
    let device = machine::device(&settings);
    let directory =
        tree::first_on_library_path(device, options::names_device(arguments, &settings))?;
    let format = *arguments.get_one("format").unwrap_or(&Format::Sh);
    let mut text = format.prepend_library_path(directory.as_os_str());
    text.extend(format.set("OFFMAP_DEVICE", device.as_str().as_ref()));
    for (variable, value) in options::given(arguments) {
        if variable.name != "OFFMAP_DEVICE" {
            text.extend(format.set(variable.name, value));
        }
    }
    print(&text).map(|()| 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_in_each_language() {
        for (format, line) in [
            (Format::Sh, r#"export V='it'\''s "$x" [y] \'"#),
            (Format::Tcl, r#"setenv V "it's \"\$x\" \[y\] \\""#),
            (Format::Lua, r#"setenv("V", "it's \"$x\" [y] \\")"#),
        ] {
            let printed = format.set("V", r#"it's "$x" [y] \"#.as_ref());
            assert_eq!(String::from_utf8(printed).unwrap(), format!("{line}\n"));
        }
    }
}
