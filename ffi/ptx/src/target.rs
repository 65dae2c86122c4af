//! The version and the target that an object's preamble names.

/// The versions of PTX that GCC 12 to 16 write by default, with which the edits have been tested.
///
/// Before 6.0 a shuffle does not make the lanes wait for each other, which the edits rely on. That
/// is what GCC 11 writes. A later version may come with code that they were not proved for.
const TESTED_VERSIONS: [&str; 4] = ["6.0", "6.3", "7.0", "7.3"];

/// The first target whose atomic addition takes doubles.
const ADDS_DOUBLES: u32 = 60;
const RUNS_LANES_APART: u32 = 70;

/// 2^-100. The GPU's addition of floats takes subnormal inputs and results as zero. With a term at
/// least this large, such an input is lost in rounding anyway, and no result is subnormal.
pub const LEAST_FLOAT: &str = "0f0D800000";

fn value_after<'a>(text: &'a str, opening: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(opening)?;
    rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()
}

pub fn has_tested_version(text: &str) -> bool {
    value_after(text, ".version ").is_some_and(|version| TESTED_VERSIONS.contains(&version))
}

/// `text` for a target that has atomic addition of every type.
pub fn with_atomic_addition(text: &str) -> Option<String> {
    with_least_target(text, ADDS_DOUBLES)
}

/// `text` for a target on which a lane that waits for another lets that one run.
pub fn with_independent_lanes(text: &str) -> Option<String> {
    with_least_target(text, RUNS_LANES_APART)
}

fn with_least_target(text: &str, least: u32) -> Option<String> {
    let target: u32 = value_after(text, "\n.target sm_")?.parse().ok()?;
    let [old, new] = [target, target.max(least)].map(|n| format!("\n.target sm_{n}"));
    Some(text.replacen(&old, &new, 1))
}

/// The version and target of `text`, so that a driver that takes it takes ours too.
pub fn preamble_of(text: &str) -> Option<String> {
    let setting = |directive| {
        let mut lines = text.lines();
        let value = lines.find_map(|line| line.trim_start().strip_prefix(directive))?;
        value.split(',').next()
    };
    let (version, target) = (setting(".version")?, setting(".target")?);
    Some(format!(".version{version}\n.target{target}\n"))
}
