//! What can be set for a device.

#[doc(hidden)]
pub mod parse;

use std::time::Duration;

use self::parse::Parsed;
use crate::error::{Error, Result};

/// What fini does with the maps that are still active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FiniPolicy {
    /// Wait for their work, then abandon what is left at the timeout. `None` waits without limit.
    Drain(Option<Duration>),
    /// Do not wait. Their memory is never freed or reused.
    Abandon,
}

/// A cap on the device memory that a process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryLimit {
    /// This many bytes.
    Bytes(u64),
    /// This many millionths of the device's memory.
    PartsPerMillion(u32),
}

impl MemoryLimit {
    /// The limit in bytes, on a device of `capacity` bytes.
    pub fn bytes(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::PartsPerMillion(parts) => {
                (u128::from(capacity) * u128::from(parts.min(1_000_000)) / 1_000_000) as u64
            }
        }
    }

    fn parse(text: &str) -> Parsed<Option<Self>> {
        let bytes = parse::size(text).ok().filter(|bytes| *bytes > 0);
        match (parse::percentage(text).map(Self::PartsPerMillion)).or(bytes.map(Self::Bytes)) {
            None if !is_off(text) => {
                Err("a size above 0 such as 8G, a percentage up to 100%, or none")
            }
            limit => Ok(limit),
        }
    }
}

fn is_off(text: &str) -> bool {
    ["none", "off"]
        .iter()
        .any(|word| text.trim().eq_ignore_ascii_case(word))
}

const DEFAULT_CACHE_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_COPY_THREADS: usize = 64;

impl Default for FiniPolicy {
    /// Drain for five seconds.
    fn default() -> Self {
        Self::Drain(Some(DEFAULT_TIMEOUT))
    }
}

/// The settings of a [`Device`](crate::Device).
///
/// ```
/// let mut config = offmap::Config::default();
/// config.cache_limit = Some(256 << 20);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The policy used when the last handle to the device is dropped. `OFFMAP_FINI` and
    /// `OFFMAP_FINI_TIMEOUT`.
    pub fini: FiniPolicy,
    /// The unused bytes that the pool may keep; `None` is an eighth of the device.
    /// `OFFMAP_CACHE_LIMIT`.
    pub cache_limit: Option<u64>,
    /// With `false`, every map is a driver allocation of its own and is never reused.
    /// `OFFMAP_POOL`.
    pub pooling: bool,
    /// The threads that share a large copy, the caller's included; `None` is up to eight within
    /// the CPU affinity. `OFFMAP_COPY_THREADS`.
    pub copy_threads: Option<usize>,
    /// How long unused memory is kept before it goes back to the driver. With `None` it is kept for
    /// ever, and the cache does not shrink as the device fills. `OFFMAP_CACHE_TIMEOUT`.
    pub cache_timeout: Option<Duration>,
    /// The most device memory that the pool may hold, cache included. `OFFMAP_MEMORY_LIMIT`.
    pub memory_limit: Option<MemoryLimit>,
    /// The bytes of host memory that maps may take when the device or the limit is full. The first
    /// such map is announced by one line on stderr. This needs a back end whose
    /// [kernels reach that memory](crate::backend::Backend::kernels_reach_staging). `OFFMAP_SPILL`.
    pub spill: u64,
    /// What messages about memory call the device, such as `device 0 of rank 3`.
    pub name: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            fini: FiniPolicy::default(),
            cache_limit: None,
            pooling: true,
            copy_threads: None,
            cache_timeout: Some(DEFAULT_CACHE_TIMEOUT),
            memory_limit: None,
            spill: 0,
            name: None,
        }
    }
}

impl Config {
    /// The defaults, changed by the `OFFMAP_*` variables that the fields name. An empty variable
    /// counts as unset.
    pub fn from_env() -> Result<Self> {
        Self::from_lookup(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// [`from_env`](Self::from_env) over another source of variables.
    #[doc(hidden)]
    pub fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let timeout = read(&lookup, "OFFMAP_FINI_TIMEOUT", parse::timeout)?;
        let drain = FiniPolicy::Drain(timeout.unwrap_or(Some(DEFAULT_TIMEOUT)));
        let policy = |text: &str| match text.trim().to_ascii_lowercase().as_str() {
            "drain" => Ok(drain),
            "abandon" => Ok(FiniPolicy::Abandon),
            _ => Err("drain or abandon"),
        };
        let threads = |text: &str| match text.trim().parse() {
            Ok(count @ 1..=MAX_COPY_THREADS) => Ok(count),
            _ => Err("a whole number from 1 to 64"),
        };
        let spill = |text: &str| {
            if is_off(text) {
                Ok(0)
            } else {
                parse::size(text)
            }
        };
        let cache_timeout = read(&lookup, "OFFMAP_CACHE_TIMEOUT", parse::timeout)?;
        Ok(Self {
            fini: read(&lookup, "OFFMAP_FINI", policy)?.unwrap_or(drain),
            cache_limit: read(&lookup, "OFFMAP_CACHE_LIMIT", parse::size)?,
            pooling: read(&lookup, "OFFMAP_POOL", parse::switch)?.unwrap_or(true),
            copy_threads: read(&lookup, "OFFMAP_COPY_THREADS", threads)?,
            cache_timeout: cache_timeout.unwrap_or(Some(DEFAULT_CACHE_TIMEOUT)),
            memory_limit: read(&lookup, "OFFMAP_MEMORY_LIMIT", MemoryLimit::parse)?.flatten(),
            spill: read(&lookup, "OFFMAP_SPILL", spill)?.unwrap_or(0),
            name: None,
        })
    }
}

fn read<T>(
    lookup: impl Fn(&str) -> Option<String>,
    name: &'static str,
    parse: impl Fn(&str) -> Parsed<T>,
) -> Result<Option<T>> {
    let Some(value) = lookup(name).filter(|value| !value.trim().is_empty()) else {
        return Ok(None);
    };
    parse(&value).map(Some).map_err(|expected| Error::Setting {
        name,
        value,
        expected,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(variables: &[(&str, &str)]) -> Result<Config> {
        Config::from_lookup(|name| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn unset_and_empty_variables_give_the_defaults() {
        assert_eq!(config(&[("OFFMAP_FINI", " ")]), Ok(Config::default()));
    }

    #[test]
    fn the_policy_combines_two_variables() {
        let policy = |variables| config(variables).unwrap().fini;
        let unlimited = [("OFFMAP_FINI_TIMEOUT", "NONE")];
        assert_eq!(policy(&unlimited), FiniPolicy::Drain(None));
        let both = [("OFFMAP_FINI", "Abandon"), ("OFFMAP_FINI_TIMEOUT", "1s")];
        assert_eq!(policy(&both), FiniPolicy::Abandon);
    }

    #[test]
    fn a_memory_limit_is_a_size_or_a_percentage() {
        let limit = |text| {
            let config = config(&[("OFFMAP_MEMORY_LIMIT", text)]).ok()?;
            Some(config.memory_limit.map(|limit| limit.bytes(8 << 30)))
        };
        for text in ["1G", "1024 mib", "12.5%", " 12.5 % "] {
            assert_eq!(limit(text), Some(Some(1 << 30)), "{text}");
        }
        assert_eq!(limit("None"), Some(None));
        for text in ["0", "0%", "101%", "-5%", "%", "half"] {
            assert_eq!(limit(text), None, "{text}");
        }
    }

    #[test]
    fn a_bad_value_is_named() {
        let error = config(&[("OFFMAP_FINI", "drian")]).unwrap_err();
        let expected = r#"OFFMAP_FINI="drian": expected drain or abandon"#;
        assert_eq!(error.to_string(), expected);
    }
}
