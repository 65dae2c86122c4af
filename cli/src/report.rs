//! `offmap report`: prints stored reports.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use offmap_protocol::{JobSummary, Report, Summary, read_report};

use crate::failure::{Failure, REFUSED, print, reason, say};

pub fn command() -> Command {
    let files = (Arg::new("FILE").num_args(1..).required(true))
        .value_parser(value_parser!(PathBuf))
        .help("Reports that `offmap run --report FILE` wrote");
    let each = (Arg::new("each").long("each").action(ArgAction::SetTrue))
        .help("Print each process by itself, and no sum");
    Command::new("report")
        .about("Print the summary of stored reports, summing the ranks of a job")
        .args([files, each])
}

/// A file that cannot be read is named and makes the status 125, but the others are still printed.
pub fn report(arguments: &ArgMatches) -> Result<u8, Failure> {
    let (mut all, mut status) = (Report::default(), 0);
    for path in arguments.get_many::<PathBuf>("FILE").unwrap_or_default() {
        let name = path.display();
        match read_report(path) {
            Ok(report) if report.devices.is_empty() => {
                say(&format!("{name}: the program never used a device"));
            }
            Ok(report) => all.devices.extend(report.devices),
            Err(error) => {
                say(&format!("cannot read {name}: {}", reason(&error)));
                status = REFUSED;
            }
        }
    }
    all.devices.sort_by_key(|device| device.process.rank);
    let text = match arguments.get_flag("each") {
        true => Summary(&all).to_string(),
        false => JobSummary(&all).to_string(),
    };
    print(text.as_bytes()).map(|()| status)
}
