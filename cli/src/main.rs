//! The `offmap` command. `docs/command.md` is its manual.

mod diagnosis;
mod doctor;
mod env;
mod failure;
mod group_probe;
mod lanes;
mod machine;
mod options;
mod program;
mod report;
mod run;
mod signals;
mod standby;
mod supervise;
mod tree;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Arg, Command, value_parser};

use crate::failure::{Failure, say};

fn command() -> Command {
    let program = || {
        let words = Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true);
        words.value_parser(value_parser!(OsString))
    };
    let run = Command::new("run")
        .about("Run a program with offmap's plugin in place of GCC's")
        .override_usage("offmap run [OPTIONS] [--] PROGRAM [ARGS]...")
        .arg(
            program()
                .required(true)
                .help("The program and its arguments"),
        );
    let doctor = Command::new("doctor")
        .about("Say what `offmap run` will do on this machine, and what to fix")
        .arg(
            program().help("A program to look into; it is not run, and its arguments are ignored"),
        );
    let env = Command::new("env")
        .about("Print the lines that set up a job script or a module file")
        .arg(
            (Arg::new("format").long("format").ignore_case(true))
                .value_parser(value_parser!(env::Format))
                .default_value("sh")
                .help("The language to print"),
        );
    Command::new("offmap")
        .about("Device memory for OpenACC and OpenMP programs built with GCC")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([run, doctor, env].map(options::with_flags))
        .subcommand(report::command())
}

/// clap's message and its first tip, without the usage that follows them.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let mut paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let words = paragraphs.next().unwrap_or_default().split_whitespace();
    let tip = paragraphs
        .next()
        .and_then(|next| next.lines().next()?.trim().strip_prefix("tip: "));
    let tip = tip
        .filter(|tip| tip.contains("similar"))
        .unwrap_or("see offmap help");
    format!("{}; {tip}", words.collect::<Vec<_>>().join(" "))
}

fn main() -> ExitCode {
    if std::env::args_os()
        .next()
        .is_some_and(|name| name == group_probe::NAME)
    {
        // It ends with an error, when the command has gone.
        return ExitCode::from(u8::from(group_probe::serve().is_err()));
    }
    let outcome = match command().try_get_matches() {
        Ok(matches) => match matches.subcommand() {
            Some(("run", arguments)) => run::run(arguments),
            Some(("doctor", arguments)) => doctor::doctor(arguments),
            Some(("env", arguments)) => env::env(arguments),
            Some(("report", arguments)) => report::report(arguments),
            _ => Err(Failure::refused("expected run, doctor, env or report")),
        },
        Err(help) if !help.use_stderr() => failure::print(help.to_string().as_bytes()).map(|()| 0),
        Err(help) if help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            failure::tell(&help.to_string());
            Ok(failure::REFUSED)
        }
        Err(error) => Err(Failure::refused(in_one_line(&error))),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        say(&failure.message);
        failure.status
    }))
}
