//! The one error type.

use std::fmt;

/// The result of an operation of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, on what, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request does not fit, even after collecting, waiting and trimming.
    #[error("out of device memory: {message}")]
    #[non_exhaustive]
    OutOfMemory {
        /// Bytes asked for.
        requested: u64,
        /// Bytes in maps that have not been released.
        live: u64,
        /// Bytes in released maps whose work has not completed.
        pending: u64,
        /// Unused bytes in the pool's segments.
        cached: u64,
        /// Bytes that the driver reports free.
        free: u64,
        /// Who asked, who holds the memory, and which settings would help.
        message: String,
    },

    /// The map was released, or belongs to another device.
    #[error("no such map: it was already released, or belongs to another device")]
    UnknownMap,

    /// An access reaches past the size that the map was allocated with.
    #[error("{len} bytes at offset {offset} do not fit in a map of {size} bytes")]
    #[non_exhaustive]
    OutOfBounds {
        /// Where the access starts.
        offset: u64,
        /// Its length.
        len: u64,
        /// The size of the map.
        size: u64,
    },

    /// No entry of the present table holds the host range.
    #[error("the {len} bytes at host address {start:#x} are not present; copy them in first")]
    #[non_exhaustive]
    NotPresent {
        /// The first host address.
        start: usize,
        /// The length of the range.
        len: usize,
    },

    /// The host range overlaps an entry of the present table without lying inside it.
    #[error(
        "the {len} bytes at host address {start:#x} are only partly present: they overlap the \
         {present_len} bytes at {present_start:#x}; use a range inside those, or delete them first"
    )]
    #[non_exhaustive]
    PartialOverlap {
        /// The first host address.
        start: usize,
        /// The length of the range.
        len: usize,
        /// The first host address of the entry in the way.
        present_start: usize,
        /// The length of that entry.
        present_len: usize,
    },

    /// Fini has begun, and the device takes no more work.
    #[error("the device has been finalised; open it again to use it")]
    Closed,

    /// The deadline of fini passed while this thread was waiting. The work may still be running.
    #[error("the wait was cut short by the deadline of fini; the work may still be running")]
    Interrupted,

    /// Work on the device failed. No work completes after a fault; only fini is left to do.
    #[error("the device faulted: {message}{}", Suspects(suspects))]
    #[non_exhaustive]
    Fault {
        /// The driver's code.
        code: i32,
        /// The driver's words.
        message: String,
        /// The streams that had unfinished work.
        suspects: Vec<BusyStream>,
    },

    /// A driver call failed, and the device is still usable.
    #[error("{call} error: {message}")]
    #[non_exhaustive]
    Driver {
        /// The name of the driver's function.
        call: &'static str,
        /// The driver's code.
        code: i32,
        /// The driver's words.
        message: String,
    },

    /// The driver, the device or the feature is not there.
    #[error("{0}")]
    Unavailable(String),

    /// An argument makes no sense.
    #[error("{0}")]
    InvalidArgument(String),

    /// An environment variable has a value that cannot be read.
    #[error("{name}={value:?}: expected {expected}")]
    #[non_exhaustive]
    Setting {
        /// The variable.
        name: &'static str,
        /// Its value.
        value: String,
        /// What it may be.
        expected: &'static str,
    },
}

impl Error {
    /// An [`Error::Driver`], for back ends.
    pub fn driver(call: &'static str, code: i32, message: impl Into<String>) -> Self {
        Self::Driver {
            call,
            code,
            message: message.into(),
        }
    }

    /// An [`Error::Fault`], for back ends. The device fills in the suspects.
    pub fn fault(code: i32, message: impl Into<String>) -> Self {
        Self::Fault {
            code,
            message: message.into(),
            suspects: Vec::new(),
        }
    }
}

/// A stream with work that has not completed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BusyStream {
    /// The name given at its creation, or `stream N` by order of creation.
    pub name: String,
    /// The [labels](crate::Operation::label) of its unfinished operations, the latest last. Only
    /// the latest eight distinct labels are remembered.
    pub labels: Vec<String>,
}

struct Suspects<'a>(&'a [BusyStream]);

impl fmt::Display for Suspects<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (i, stream) in self.0.iter().enumerate() {
            f.write_str(if i == 0 { ", " } else { ", or " })?;
            if !stream.labels.is_empty() {
                write!(f, "in {} ", stream.labels.join(" or "))?;
            }
            write!(f, "on {}", stream.name)?;
        }
        Ok(())
    }
}
