//! Stored reports open, and new ones arrive whole.

use std::fs;
use std::path::Path;

use offmap_protocol::{
    DeviceReport, Findings, PathPattern, Report, ReportTarget, Reporter, Settings, Summary,
    check_writable, collect, write_report,
};
use serde_json::Value;

/// Never edit this file: it stands for the reports that users have stored.
const VERSION_1: &str = include_str!("fixtures/report-v1.json");

fn launches(launches: u64) -> Report {
    Report::new(vec![DeviceReport {
        launches,
        ..DeviceReport::default()
    }])
}

fn read(path: &Path) -> Report {
    serde_json::from_slice(&fs::read(path).expect("a file")).expect("a report")
}

/// Fails unless `whole` is `part` with, at most, more fields.
fn assert_holds(whole: &Value, part: &Value) {
    match part {
        Value::Object(fields) => fields.iter().for_each(|(k, v)| assert_holds(&whole[k], v)),
        Value::Array(items) => (0..items.len()).for_each(|i| assert_holds(&whole[i], &items[i])),
        _ => assert_eq!(whole, part),
    }
}

#[test]
fn a_version_1_report_keeps_every_field() {
    let stored: Value = serde_json::from_str(VERSION_1).unwrap();
    let report: Report = serde_json::from_str(VERSION_1).unwrap();
    let written = serde_json::to_value(report).unwrap();
    assert_holds(&written, &stored);
}

#[test]
fn missing_and_unknown_fields_are_tolerated() {
    let text = r#"{"version": 1, "new": [], "devices": [{"launches": 7, "fini": {"new": 1}}]}"#;
    assert_eq!(serde_json::from_str::<Report>(text).unwrap(), launches(7));
}

#[test]
fn a_report_reads_as_a_summary_and_as_findings() {
    let report: Report = serde_json::from_str(VERSION_1).unwrap();
    let summary = "\
offmap: solver (rank 2, pid 41) on host device 0, a test device
  kernels  101 launches
    launches       time  kernel
         101   ~12.6 ms  grid::step [region 0] (estimated from 100 timed)
  moved    1.5 MiB to the device, 8 B back, 4.0 KiB within it
  memory   peak 1.0 MiB live, 2.0 MiB reserved; 12 allocations, 11 cache hits
  at exit  3 maps active: 2 drained, 1 abandoned (256 B)
           queue A was never waited for: 2 operations, last kernel grid::step [region 0]
           2 blocks never freed: 1.0 KiB, 4 B
  fault    an illegal address
";
    assert_eq!(Summary(&report).to_string(), summary);
    assert_eq!(Findings(&report).to_string().lines().count(), 2);
    assert_eq!(Findings(&launches(1)).to_string(), "");
}

#[test]
fn a_summary_counts_what_spilled() {
    let mut report = launches(1);
    report.devices[0].spilled_maps = 3;
    report.devices[0].peak_spilled_bytes = 30 << 20;
    let summary = Summary(&report).to_string();
    assert!(summary.contains("  spilled  3 blocks to host memory, peak 30.0 MiB\n"));
}

#[test]
fn reporters_under_one_command_keep_each_others_reports() {
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings {
        check: true,
        collect: Some(directory.path().into()),
        ..Settings::default()
    };
    let [first, second] = [(); 2].map(|()| Reporter::new(&settings).unwrap());
    first.update(launches(0));
    second.finish(launches(2));
    first.finish(launches(1));
    let report = collect(directory.path(), &|_| false, &|_| Default::default()).unwrap();
    let found: Vec<_> = report
        .devices
        .iter()
        .map(|device| device.launches)
        .collect();
    assert_eq!(found, [1, 2]);
}

#[test]
fn a_process_that_outlives_the_command_writes_beside_its_report() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("r.json");
    write_report(&path, &launches(1)).unwrap();
    let settings = Settings {
        report: Some(ReportTarget::File(
            PathPattern::parse(path.as_ref()).unwrap(),
        )),
        collect: Some(directory.path().join("gone")),
        ..Settings::default()
    };
    Reporter::new(&settings).unwrap().finish(launches(2));
    assert_eq!(read(&path), launches(1));
    let beside = path.with_extension(format!("json.{}", std::process::id()));
    assert_eq!(read(&beside).devices[0].launches, 2);
}

#[test]
fn writing_follows_a_link_and_leaves_no_draft() {
    let directory = tempfile::tempdir().unwrap();
    let [file, link] = ["file", "link"].map(|name| directory.path().join(name));
    fs::write(&file, "old").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    check_writable(&link).unwrap();
    assert_eq!(fs::read(&file).unwrap(), b"old");
    write_report(&link, &launches(3)).unwrap();
    assert_eq!(read(&file), launches(3));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    assert!(check_writable(directory.path()).is_err());
    assert!(check_writable(&directory.path().join("missing/r.json")).is_err());
}
