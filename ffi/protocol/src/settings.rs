//! The settings that a plugin reads. Those of the pool and of fini are in `offmap::Config`.

use std::ffi::OsString;
use std::path::PathBuf;

use offmap::parse::{self, Parsed};

use crate::pattern::PathPattern;
use crate::variables::COLLECT;

/// The value of `OFFMAP_DEVICE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceChoice {
    /// CUDA if there is a GPU, else the host device.
    Auto,
    /// CUDA only.
    Cuda,
    /// The host device only.
    Host,
    /// GCC's own plugin, wrapped by the layer.
    Layer,
}

impl DeviceChoice {
    fn parse(text: &str) -> Parsed<Self> {
        let all = [Self::Auto, Self::Cuda, Self::Host, Self::Layer];
        all.into_iter()
            .find(|choice| text.trim().eq_ignore_ascii_case(choice.as_str()))
            .ok_or("auto, cuda, host or layer")
    }

    /// The word that selects this choice.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cuda => "cuda",
            Self::Host => "host",
            Self::Layer => "layer",
        }
    }
}

/// The value of `OFFMAP_REPORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReportTarget {
    /// A summary for a person, on stderr.
    Summary,
    /// JSON, in a file.
    File(PathPattern),
}

/// A setting whose value cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value:?}: expected {expected}")]
pub struct SettingError {
    /// The environment variable.
    pub name: &'static str,
    /// What it holds.
    pub value: OsString,
    /// What it may hold.
    pub expected: &'static str,
}

/// The settings of one process. See [`VARIABLES`](crate::VARIABLES) for their meanings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// `OFFMAP_DEVICE`. A plugin takes `None` to mean CUDA only, as GCC's does.
    pub device: Option<DeviceChoice>,
    /// `OFFMAP_HOST_DEVICES`, from 1 to 64.
    pub host_devices: usize,
    /// `OFFMAP_HOST_MEMORY`, in bytes. See [`Settings::host_capacity`].
    pub host_memory: Option<u64>,
    /// `OFFMAP_HEAP`.
    pub heap: bool,
    /// `OFFMAP_TUNING`.
    pub tuning: bool,
    /// `OFFMAP_LANES`.
    pub lanes: bool,
    /// `OFFMAP_KERNEL_STACK`, in bytes. `None` leaves it to the kernels' frames.
    pub kernel_stack: Option<u64>,
    /// `OFFMAP_KERNEL_HEAP`, in bytes. `None` leaves it to the driver.
    pub kernel_heap: Option<u64>,
    /// `OFFMAP_NOWAIT`. `None` stands for `auto`.
    pub nowait: Option<bool>,
    /// `OFFMAP_ASYNC_DOWNLOADS`.
    pub async_downloads: bool,
    /// `OFFMAP_REPORT`.
    pub report: Option<ReportTarget>,
    /// `OFFMAP_TRACE`.
    pub trace: Option<PathPattern>,
    /// `OFFMAP_CHECK`, or `fail_on_leak`.
    pub check: bool,
    /// `OFFMAP_FAIL_ON_LEAK`.
    pub fail_on_leak: bool,
    /// `OFFMAP_LAYER_PLUGIN`.
    pub layer_plugin: Option<PathBuf>,
    /// Where a waiting `offmap run` collects reports.
    pub collect: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            device: None,
            host_devices: 1,
            host_memory: None,
            heap: true,
            tuning: true,
            lanes: true,
            kernel_stack: None,
            kernel_heap: None,
            nowait: None,
            async_downloads: false,
            report: None,
            trace: None,
            check: false,
            fail_on_leak: false,
            layer_plugin: None,
            collect: None,
        }
    }
}

impl Settings {
    /// Reads the environment. An empty value counts as unset.
    pub fn from_env() -> Result<Self, SettingError> {
        Self::from_lookup(|name| std::env::var_os(name))
    }

    /// Reads the variables that `lookup` gives.
    pub fn from_lookup(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, SettingError> {
        let source = Source(lookup);
        let default = Self::default();
        let switch = |name, default| Ok(source.text(name, parse::switch)?.unwrap_or(default));
        let fail_on_leak = switch("OFFMAP_FAIL_ON_LEAK", default.fail_on_leak)?;
        Ok(Self {
            device: source.text("OFFMAP_DEVICE", DeviceChoice::parse)?,
            host_devices: (source.text("OFFMAP_HOST_DEVICES", device_count)?)
                .unwrap_or(default.host_devices),
            host_memory: source.text("OFFMAP_HOST_MEMORY", capacity)?,
            heap: switch("OFFMAP_HEAP", default.heap)?,
            tuning: switch("OFFMAP_TUNING", default.tuning)?,
            lanes: switch("OFFMAP_LANES", default.lanes)?,
            kernel_stack: source.text("OFFMAP_KERNEL_STACK", stack_size)?,
            kernel_heap: source.text("OFFMAP_KERNEL_HEAP", capacity)?,
            nowait: source.text("OFFMAP_NOWAIT", switch_or_auto)?.flatten(),
            async_downloads: switch("OFFMAP_ASYNC_DOWNLOADS", default.async_downloads)?,
            report: source.read("OFFMAP_REPORT", |value| match value == "-" {
                true => Ok(ReportTarget::Summary),
                false => PathPattern::parse(value).map(ReportTarget::File),
            })?,
            trace: source.read("OFFMAP_TRACE", |value| match value == "-" {
                true => Err("a file name"),
                false => PathPattern::parse(value),
            })?,
            check: switch("OFFMAP_CHECK", default.check)? || fail_on_leak,
            fail_on_leak,
            layer_plugin: source.read("OFFMAP_LAYER_PLUGIN", |value| Ok(value.into()))?,
            collect: source.read(COLLECT, |value| Ok(value.into()))?,
        })
    }

    /// Whether a report, a trace or a check is asked for.
    pub fn observed(&self) -> bool {
        self.report.is_some() || self.trace.is_some() || self.check
    }

    /// The capacity of each host device: `host_memory`, or the machine's memory up to 8 GiB.
    pub fn host_capacity(&self) -> u64 {
        const MOST: u64 = 8 << 30;
        // SAFETY: `sysconf` has no preconditions.
        let sysconf = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
        let machine = || sysconf(libc::_SC_PHYS_PAGES)?.checked_mul(sysconf(libc::_SC_PAGESIZE)?);
        self.host_memory
            .unwrap_or_else(|| machine().map_or(MOST, |bytes| bytes.min(MOST)))
    }
}

fn device_count(text: &str) -> Parsed<usize> {
    let count = text.trim().parse().ok();
    let count = count.filter(|count| (1..=64).contains(count));
    count.ok_or("a number from 1 to 64")
}

fn capacity(text: &str) -> Parsed<u64> {
    match parse::size(text)? {
        bytes if bytes < 1 << 20 => Err("a size of at least 1M"),
        bytes => Ok(bytes),
    }
}

fn stack_size(text: &str) -> Parsed<u64> {
    match parse::size(text)? {
        bytes @ 0x400..=0x4000_0000 => Ok(bytes),
        _ => Err("a size from 1K to 1G"),
    }
}

fn switch_or_auto(text: &str) -> Parsed<Option<bool>> {
    match text.trim().eq_ignore_ascii_case("auto") {
        true => Ok(None),
        false => parse::switch(text).map(Some).or(Err("auto, on or off")),
    }
}

struct Source<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Source<F> {
    fn read<T>(
        &self,
        name: &'static str,
        parse: impl Fn(&std::ffi::OsStr) -> Parsed<T>,
    ) -> Result<Option<T>, SettingError> {
        let blank = |value: &OsString| value.as_encoded_bytes().trim_ascii().is_empty();
        let Some(value) = self.0(name).filter(|value| !blank(value)) else {
            return Ok(None);
        };
        parse(&value).map(Some).map_err(|expected| SettingError {
            name,
            value,
            expected,
        })
    }

    fn text<T>(
        &self,
        name: &'static str,
        parse: fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, SettingError> {
        self.read(name, |value| parse(&value.to_string_lossy()))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use super::*;

    fn with(variable: &str, value: &str) -> Result<Settings, SettingError> {
        Settings::from_lookup(|name| (name == variable).then(|| value.into()))
    }

    #[test]
    fn empty_values_are_unset() {
        let settings = Settings::from_lookup(|_| Some("".into()));
        assert_eq!(settings, Ok(Settings::default()));
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let device = with("OFFMAP_DEVICE", " Host").unwrap().device;
        assert_eq!(device, Some(DeviceChoice::Host));
        let small = with("OFFMAP_HOST_MEMORY", "512 MiB").unwrap();
        assert_eq!(small.host_capacity(), 512 << 20);
        assert_eq!(with("OFFMAP_HOST_DEVICES", "64").unwrap().host_devices, 64);
        assert!(!with("OFFMAP_HEAP", "No").unwrap().heap);
        let report = with("OFFMAP_REPORT", "-").unwrap().report;
        assert_eq!(report, Some(ReportTarget::Summary));
    }

    #[test]
    fn a_bad_value_is_named() {
        for (name, value) in [
            ("OFFMAP_DEVICE", "gpu0"),
            ("OFFMAP_HOST_DEVICES", "0"),
            ("OFFMAP_HOST_DEVICES", "65"),
            ("OFFMAP_HOST_MEMORY", "512"),
            ("OFFMAP_KERNEL_STACK", "2G"),
            ("OFFMAP_KERNEL_HEAP", "256"),
            ("OFFMAP_NOWAIT", "later"),
            ("OFFMAP_REPORT", "r.%q.json"),
            ("OFFMAP_TRACE", "-"),
        ] {
            let message = with(name, value).unwrap_err().to_string();
            let start = format!("{name}=\"{value}\": expected ");
            assert!(message.starts_with(&start), "{message}");
        }
    }

    #[test]
    fn the_table_holds_exactly_the_variables_that_are_read() {
        let asked = RefCell::new(BTreeSet::new());
        let unset = |name: &str| {
            asked.borrow_mut().insert(name.to_owned());
            None::<String>
        };
        offmap::Config::from_lookup(unset).unwrap();
        Settings::from_lookup(|name| unset(name).map(OsString::from)).unwrap();
        let listed = crate::VARIABLES.iter().map(|v| v.name).chain([COLLECT]);
        assert_eq!(asked.into_inner(), listed.map(String::from).collect());
    }
}
