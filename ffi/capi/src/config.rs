//! The settings of a device.

use std::time::Duration;

use offmap::{Config, FiniPolicy, MemoryLimit};

use crate::abi::{SizedStruct, unsafe_sized_struct};
use crate::status::{Failure, Outcome};

/// What fini does with the maps that are still active.
pub type offmap_fini_policy = u32;
/// The device's own policy and timeout. Those default to OFFMAP_FINI and OFFMAP_FINI_TIMEOUT.
pub const OFFMAP_FINI_DEFAULT: offmap_fini_policy = 0;
/// Wait for their work until the timeout, then abandon what is left.
pub const OFFMAP_FINI_DRAIN: offmap_fini_policy = 1;
/// Do not wait. Their memory is never freed or reused.
pub const OFFMAP_FINI_ABANDON: offmap_fini_policy = 2;
/// A timeout that never passes.
pub const OFFMAP_FOREVER: u64 = u64::MAX;

/// A setting that is 0 for its default, OFFMAP_ON or OFFMAP_OFF.
pub type offmap_switch = u32;
/// On.
pub const OFFMAP_ON: offmap_switch = 1;
/// Off.
pub const OFFMAP_OFF: offmap_switch = 2;

/// The settings of a device. A field left at 0 comes from the environment variable named.
#[repr(C)]
pub struct offmap_config {
    /// sizeof(offmap_config).
    pub size: usize,
    /// OFFMAP_FINI.
    pub fini: offmap_fini_policy,
    /// OFFMAP_POOL. With OFFMAP_OFF, each map is a driver allocation and is never reused.
    pub pool: offmap_switch,
    /// OFFMAP_FINI_TIMEOUT, in milliseconds. OFFMAP_FINI_ABANDON has no use for it.
    pub fini_timeout_ms: u64,
    /// OFFMAP_CACHE_LIMIT: the unused bytes that the pool may keep. Give 1 to keep none.
    pub cache_limit: u64,
    /// OFFMAP_COPY_THREADS: the threads that share a large copy, at most 64.
    pub copy_threads: u64,
    /// OFFMAP_CACHE_TIMEOUT, in milliseconds: how long unused memory is kept, or OFFMAP_FOREVER.
    pub cache_timeout_ms: u64,
    /// OFFMAP_MEMORY_LIMIT: the most device memory that the pool may hold, in bytes.
    pub memory_limit: u64,
    /// OFFMAP_SPILL: the bytes of host memory that maps may take when the device or the limit is full.
    /// The first such map is announced on stderr. A back end made of callbacks does not spill.
    pub spill: u64,
}

// SAFETY: it is `repr(C)`, starts with its size and holds only integers.
unsafe_sized_struct!(offmap_config, 40);

pub(crate) fn read_policy(
    policy: offmap_fini_policy,
    timeout_ms: u64,
    default: FiniPolicy,
) -> Outcome<FiniPolicy> {
    let timeout = (timeout_ms != OFFMAP_FOREVER).then(|| Duration::from_millis(timeout_ms));
    match policy {
        OFFMAP_FINI_DEFAULT => Ok(default),
        OFFMAP_FINI_DRAIN => Ok(FiniPolicy::Drain(timeout)),
        OFFMAP_FINI_ABANDON => Ok(FiniPolicy::Abandon),
        other => Err(Failure::argument(format!("{other} is not a fini policy"))),
    }
}

/// # Safety
///
/// `given` is null or a sized struct.
pub(crate) unsafe fn read_config(given: *const offmap_config) -> Outcome<Config> {
    let mut config = Config::from_env()?;
    // SAFETY: by this function's contract.
    let Some(given) = unsafe { SizedStruct::at(given) }? else {
        return Ok(config);
    };
    let given = given.read()?;
    // OFFMAP_FINI=abandon would hide the environment's timeout.
    let timeout_only = |name: &str| {
        std::env::var(name)
            .ok()
            .filter(|_| name == "OFFMAP_FINI_TIMEOUT")
    };
    let inherited_ms = offmap_config::of(&Config::from_lookup(timeout_only)?, 0).fini_timeout_ms;
    let timeout_ms = Some(given.fini_timeout_ms).filter(|ms| *ms != 0);
    let policy = match (given.fini, config.fini) {
        (OFFMAP_FINI_DEFAULT, FiniPolicy::Drain(_)) if timeout_ms.is_some() => OFFMAP_FINI_DRAIN,
        (policy, _) => policy,
    };
    config.fini = read_policy(policy, timeout_ms.unwrap_or(inherited_ms), config.fini)?;
    config.pooling = match given.pool {
        0 => config.pooling,
        OFFMAP_ON => true,
        OFFMAP_OFF => false,
        _ => {
            return Err(Failure::argument(
                "`pool` is not 0, OFFMAP_ON or OFFMAP_OFF",
            ));
        }
    };
    if given.cache_limit != 0 {
        config.cache_limit = Some(given.cache_limit);
    }
    match given.cache_timeout_ms {
        0 => {}
        OFFMAP_FOREVER => config.cache_timeout = None,
        ms => config.cache_timeout = Some(Duration::from_millis(ms)),
    }
    if given.memory_limit != 0 {
        config.memory_limit = Some(MemoryLimit::Bytes(given.memory_limit));
    }
    if given.spill != 0 {
        config.spill = given.spill;
    }
    match given.copy_threads {
        0 => {}
        count @ 1..=64 => config.copy_threads = Some(count as usize),
        _ => return Err(Failure::argument("`copy_threads` is more than 64")),
    }
    Ok(config)
}

impl offmap_config {
    /// The settings of a device that has `capacity` bytes.
    pub(crate) fn of(config: &Config, capacity: u64) -> Self {
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(OFFMAP_FOREVER);
        let (fini, fini_timeout_ms) = match config.fini {
            FiniPolicy::Drain(time) => (OFFMAP_FINI_DRAIN, time.map_or(OFFMAP_FOREVER, millis)),
            _ => (OFFMAP_FINI_ABANDON, 0),
        };
        Self {
            size: size_of::<Self>(),
            fini,
            pool: if config.pooling {
                OFFMAP_ON
            } else {
                OFFMAP_OFF
            },
            fini_timeout_ms,
            cache_limit: config.cache_limit.map_or(0, |limit| limit.max(1)),
            copy_threads: config.copy_threads.unwrap_or(0) as u64,
            cache_timeout_ms: (config.cache_timeout)
                .map_or(OFFMAP_FOREVER, |time| millis(time).max(1)),
            memory_limit: config.memory_limit.map_or(0, |limit| limit.bytes(capacity)),
            spill: config.spill,
        }
    }
}
