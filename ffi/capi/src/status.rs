//! Error numbers, their messages, the version, and the one panic guard.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use offmap::Error;

/// The major version of this header.
pub const OFFMAP_VERSION_MAJOR: u32 = 0;
/// The minor version of this header.
pub const OFFMAP_VERSION_MINOR: u32 = 1;
/// The patch version of this header.
pub const OFFMAP_VERSION_PATCH: u32 = 0;

/// OFFMAP_OK or an error. The numbers never change, and later releases may add more.
pub type offmap_status = i32;

/// Success.
pub const OFFMAP_OK: offmap_status = 0;
/// An argument makes no sense, such as a null pointer.
pub const OFFMAP_ERROR_ARGUMENT: offmap_status = 1;
/// A handle or map is null, closed, of another kind, or from another device or copy of the library.
pub const OFFMAP_ERROR_HANDLE: offmap_status = 2;
/// The request does not fit, even after collecting, waiting and trimming.
pub const OFFMAP_ERROR_OUT_OF_MEMORY: offmap_status = 3;
/// An access reaches past the size that the map was allocated with.
pub const OFFMAP_ERROR_OUT_OF_BOUNDS: offmap_status = 4;
/// No entry of the present table holds the host range, or no untracked map holds the address.
pub const OFFMAP_ERROR_NOT_PRESENT: offmap_status = 5;
/// The host range overlaps an entry of the present table without lying inside it.
pub const OFFMAP_ERROR_PARTIAL_OVERLAP: offmap_status = 6;
/// Fini has begun, and the device takes no more work.
pub const OFFMAP_ERROR_CLOSED: offmap_status = 7;
/// The deadline of fini passed during a wait. The work may still be running.
pub const OFFMAP_ERROR_INTERRUPTED: offmap_status = 8;
/// Work on the device failed. Nothing completes after this; only fini is left to do.
pub const OFFMAP_ERROR_FAULT: offmap_status = 9;
/// A driver call failed, and the device is still usable.
pub const OFFMAP_ERROR_DRIVER: offmap_status = 10;
/// The driver, the device or the feature is not there.
pub const OFFMAP_ERROR_UNAVAILABLE: offmap_status = 11;
/// An OFFMAP_* environment variable has a value that cannot be read.
pub const OFFMAP_ERROR_SETTING: offmap_status = 12;
/// There are 2^24 - 1 open handles of one kind.
pub const OFFMAP_ERROR_LIMIT: offmap_status = 13;
/// A defect in offmap. Please report it.
pub const OFFMAP_ERROR_INTERNAL: offmap_status = 14;

/// The library's version: major * 1000000 + minor * 1000 + patch.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_version() -> u32 {
    OFFMAP_VERSION_MAJOR * 1_000_000 + OFFMAP_VERSION_MINOR * 1000 + OFFMAP_VERSION_PATCH
}

/// A few words for any status. The string is static.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_status_text(status: offmap_status) -> *const c_char {
    words(status).as_ptr()
}

/// What failed in this thread's latest failed call, on what, and what to do; "" if none has failed.
/// The string belongs to the thread, and its next failed call overwrites it.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.get().cast())
}

pub(crate) fn words(status: offmap_status) -> &'static CStr {
    match status {
        OFFMAP_OK => c"success",
        OFFMAP_ERROR_ARGUMENT => c"invalid argument",
        OFFMAP_ERROR_HANDLE => c"invalid handle",
        OFFMAP_ERROR_OUT_OF_MEMORY => c"out of memory",
        OFFMAP_ERROR_OUT_OF_BOUNDS => c"out of bounds",
        OFFMAP_ERROR_NOT_PRESENT => c"not present",
        OFFMAP_ERROR_PARTIAL_OVERLAP => c"only partly present",
        OFFMAP_ERROR_CLOSED => c"the device has been finalised",
        OFFMAP_ERROR_INTERRUPTED => c"interrupted by the deadline of fini",
        OFFMAP_ERROR_FAULT => c"the device faulted",
        OFFMAP_ERROR_DRIVER => c"a driver call failed",
        OFFMAP_ERROR_UNAVAILABLE => c"not available",
        OFFMAP_ERROR_SETTING => c"invalid setting",
        OFFMAP_ERROR_LIMIT => c"too many handles",
        OFFMAP_ERROR_INTERNAL => c"internal error",
        _ => c"unknown status",
    }
}

thread_local! {
    /// A plain array, because exit handlers run after thread-local destructors.
    static LAST_ERROR: UnsafeCell<[c_char; 1024]> = const { UnsafeCell::new([0; 1024]) };
}

/// Writes as many whole characters as fit, and a NUL.
pub(crate) fn write_text<const N: usize>(to: &mut [c_char; N], text: &str) {
    let fits = (0..N).rev().find(|len| text.is_char_boundary(*len));
    let bytes = text.bytes().take(fits.unwrap_or(0)).chain([0]);
    for (place, byte) in to.iter_mut().zip(bytes) {
        *place = byte as c_char;
    }
}

/// A status and its message. Boxed, so that the result of a call that succeeds fits in registers.
#[derive(Debug)]
pub(crate) struct Failure(Box<(offmap_status, String)>);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(status: offmap_status, message: impl Into<String>) -> Self {
        Self(Box::new((status, message.into())))
    }

    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(OFFMAP_ERROR_ARGUMENT, message)
    }

    /// Makes this the thread's last error.
    #[cold]
    pub fn raise(self) -> offmap_status {
        let (status, message) = *self.0;
        // SAFETY: the array is this thread's, and no other reference to it exists.
        LAST_ERROR.with(|text| write_text(unsafe { &mut *text.get() }, &message));
        status
    }
}

pub(crate) fn status_of(error: &Error) -> offmap_status {
    match error {
        Error::OutOfMemory { .. } => OFFMAP_ERROR_OUT_OF_MEMORY,
        Error::UnknownMap => OFFMAP_ERROR_HANDLE,
        Error::OutOfBounds { .. } => OFFMAP_ERROR_OUT_OF_BOUNDS,
        Error::NotPresent { .. } => OFFMAP_ERROR_NOT_PRESENT,
        Error::PartialOverlap { .. } => OFFMAP_ERROR_PARTIAL_OVERLAP,
        Error::Closed => OFFMAP_ERROR_CLOSED,
        Error::Interrupted => OFFMAP_ERROR_INTERRUPTED,
        Error::Fault { .. } => OFFMAP_ERROR_FAULT,
        Error::Driver { .. } => OFFMAP_ERROR_DRIVER,
        Error::Unavailable(_) => OFFMAP_ERROR_UNAVAILABLE,
        Error::InvalidArgument(_) => OFFMAP_ERROR_ARGUMENT,
        Error::Setting { .. } => OFFMAP_ERROR_SETTING,
        _ => OFFMAP_ERROR_INTERNAL,
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self::new(status_of(&error), error.to_string())
    }
}

/// Runs the body of an exported function.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Outcome) -> offmap_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => OFFMAP_OK,
        Ok(Err(failure)) => failure.raise(),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let what = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
            let message = format!("internal error in offmap: {}", what.unwrap_or("a panic"));
            Failure::new(OFFMAP_ERROR_INTERNAL, message).raise()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("lost {}", 1)), OFFMAP_ERROR_INTERNAL);
        // SAFETY: the message ends in a NUL.
        let message = unsafe { CStr::from_ptr(offmap_last_error()) };
        assert_eq!(message, c"internal error in offmap: lost 1");
    }

    #[test]
    fn the_version_is_the_package_s() {
        let ours = format!("{OFFMAP_VERSION_MAJOR}.{OFFMAP_VERSION_MINOR}.{OFFMAP_VERSION_PATCH}");
        assert_eq!(ours, env!("CARGO_PKG_VERSION"));
    }
}
