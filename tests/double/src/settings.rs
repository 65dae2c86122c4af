//! The `DOUBLE_*` environment variables, read once.

use std::fs::File;
use std::sync::LazyLock;
use std::time::Duration;

use crate::code::{self, Code};
use crate::stop::stop;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    devices: read("DOUBLE_DEVICES", |text| text.parse().ok()).unwrap_or(1),
    capacity: read("DOUBLE_MEMORY", size).unwrap_or(4 << 30),
    kernel_time: read("DOUBLE_KERNEL_US", |text| text.parse().ok()).map(Duration::from_micros),
    link_time: read("DOUBLE_LINK_US", |text| text.parse().ok()).map(Duration::from_micros),
    failure: read("DOUBLE_FAIL", Failure::parse),
    log: read("DOUBLE_LOG", |path| {
        File::options().create(true).append(true).open(path).ok()
    }),
});

pub struct Settings {
    pub devices: i32,
    pub capacity: usize,
    pub kernel_time: Option<Duration>,
    pub link_time: Option<Duration>,
    pub failure: Option<Failure>,
    pub log: Option<File>,
}

/// A call that is to fail.
#[derive(Clone)]
pub struct Failure {
    /// The entry point whose calls are counted; all of them if `None`.
    pub name: Option<String>,
    /// 1 for the next call that is counted.
    pub countdown: u64,
    pub code: Code,
    pub sticky: bool,
}

impl Failure {
    /// Reads `[NAME:]N[:HOW]`.
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(':').peekable();
        let name = fields
            .next_if(|field| field.starts_with("cu"))
            .map(str::to_owned);
        let countdown = fields.next()?.parse().ok().filter(|&n| n > 0)?;
        let (code, sticky) = match fields.next().unwrap_or("plain") {
            "plain" => (code::UNKNOWN, false),
            "sticky" => (code::LAUNCH_FAILED, true),
            "unknown" => (code::UNDEFINED, false),
            number => (number.parse().ok()?, false),
        };
        fields.next().is_none().then_some(Self {
            name,
            countdown,
            code,
            sticky,
        })
    }
}

pub fn read<T>(name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    parse(&text).or_else(|| stop(format_args!("cannot use {name}={text}")))
}

fn size(text: &str) -> Option<usize> {
    let digits = text
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(text.len());
    let unit: usize = match text[digits..]
        .trim()
        .to_lowercase()
        .trim_end_matches(['i', 'b'])
    {
        "" => 1,
        "k" => 1 << 10,
        "m" => 1 << 20,
        "g" => 1 << 30,
        _ => return None,
    };
    unit.checked_mul(text[..digits].parse().ok()?)
}
