//! Turns flags into environment variables, and checks them all before a program starts.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command, value_parser};
use offmap_protocol::{COLLECT, DeviceChoice, Settings, VARIABLES, Variable};

use crate::failure::Failure;

/// Adds a flag for each setting.
pub fn with_flags(command: Command) -> Command {
    let flag = |variable: &Variable| {
        let (name, default, meaning) = (variable.name, variable.default, variable.meaning);
        let flag = (Arg::new(name).long(variable.flag))
            .value_parser(value_parser!(OsString))
            .help(format!("{meaning}\n[{name}; default: {default}]"));
        match variable.value {
            Some(value) => flag.value_name(value),
            None => (flag.value_name("on|off").num_args(0..=1))
                .require_equals(true)
                .default_missing_value("on"),
        }
    };
    let command = command.args_override_self(true).next_line_help(true);
    command.args(VARIABLES.iter().map(flag))
}

/// The settings given as flags.
pub fn given(arguments: &ArgMatches) -> impl Iterator<Item = (&'static Variable, &OsString)> {
    (VARIABLES.iter()).filter_map(|variable| Some((variable, arguments.get_one(variable.name)?)))
}

/// Whether the user has named the device. A module file sets the variable to `auto` by itself.
pub fn names_device(arguments: &ArgMatches, settings: &Settings) -> bool {
    arguments.contains_id("OFFMAP_DEVICE")
        || settings
            .device
            .is_some_and(|device| device != DeviceChoice::Auto)
}

/// Puts the flags in this process's environment, and reads it as the plugin will.
///
/// Call this before anything that starts a thread.
pub fn settings(arguments: &ArgMatches) -> Result<Settings, Failure> {
    if let Some(message) = std::env::vars_os()
        .find_map(|(name, value)| misspelt(&name.to_string_lossy()).filter(|_| !value.is_empty()))
    {
        return Err(Failure::refused(message));
    }
    for (variable, value) in given(arguments) {
        // SAFETY: each subcommand calls this first, while the process has one thread.
        unsafe { std::env::set_var(variable.name, value) };
    }
    // The user who typed a flag may never have heard of its variable.
    let refuse = |message: String| {
        let named = |variable: &&Variable| message.starts_with(&format!("{}=", variable.name));
        Failure::refused(match given(arguments).map(|given| given.0).find(named) {
            Some(v) => message.replacen(v.name, &format!("--{}", v.flag), 1),
            None => message,
        })
    };
    offmap::Config::from_env().map_err(|error| refuse(error.to_string()))?;
    Settings::from_env().map_err(|error| refuse(error.to_string()))
}

/// The complaint about `name`, if it looks like one of our variables and is not.
fn misspelt(name: &str) -> Option<String> {
    let names = || VARIABLES.iter().map(|variable| variable.name);
    let known = names().chain([COLLECT, "OFFMAP_PREFIX"]).any(|n| n == name);
    if known || !name.starts_with("OFFMAP_") || name.starts_with("OFFMAP_TEST_") {
        return None;
    }
    let upper = name.to_ascii_uppercase();
    let word = upper.trim_start_matches("OFFMAP_");
    let distance = |real: &&str| (!real.contains(word), strsim::osa_distance(&upper, real));
    let nearest = names().min_by_key(distance)?;
    Some(format!("{name} is not a setting; the nearest is {nearest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_variable_is_matched_with_the_one_meant() {
        for (typed, meant) in [
            ("OFFMAP_DEVCIE", "OFFMAP_DEVICE"),
            ("OFFMAP_TIMEOUT", "OFFMAP_FINI_TIMEOUT"),
            ("OFFMAP_FINI_TIMOUT", "OFFMAP_FINI_TIMEOUT"),
            ("OFFMAP_CACHE", "OFFMAP_CACHE_LIMIT"),
            ("OFFMAP_FIN", "OFFMAP_FINI"),
            ("OFFMAP_report", "OFFMAP_REPORT"),
        ] {
            let message = misspelt(typed).unwrap();
            assert!(message.ends_with(meant), "{message}");
        }
        for name in ["PATH", "OFFMAP_FINI", "OFFMAP_PREFIX", "OFFMAP_TEST_CACHE"] {
            assert_eq!(misspelt(name), None);
        }
    }
}
