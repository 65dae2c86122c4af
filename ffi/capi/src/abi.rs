//! Reading arguments and writing outputs: pointers, strings, flags and sized structs.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use crate::status::{Failure, Outcome, guard, offmap_status};

/// No sized struct will grow past this, so a larger `size` was never set.
const LARGEST_STRUCT: usize = 4096;

#[inline]
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| Failure::argument(format!("`{name}` is null")))
}

/// Runs the body of an exported function whose result goes to the required output `name`.
#[inline]
pub(crate) fn produce<T>(
    output: Option<&mut MaybeUninit<T>>,
    name: &str,
    body: impl FnOnce() -> Outcome<T>,
) -> offmap_status {
    guard(|| {
        required(output, name)?.write(body()?);
        Ok(())
    })
}

#[inline]
pub(crate) fn write_if_wanted<T>(output: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(output) = output {
        output.write(value);
    }
}

pub(crate) fn check_flags(flags: u32, known: u32) -> Outcome {
    match flags & !known {
        0 => Ok(()),
        other => Err(Failure::argument(format!(
            "the flags {other:#x} do not apply here"
        ))),
    }
}

/// Refuses a range of host memory that cannot exist.
pub(crate) fn check_host(start: *const c_void, size: usize) -> Outcome {
    if start.is_null() && size > 0 {
        return Err(Failure::argument("the host pointer is null"));
    }
    match start.addr().checked_add(size) {
        Some(end) if isize::try_from(end).is_ok() => Ok(()),
        _ => Err(Failure::argument(format!(
            "{size} bytes at host address {start:p} reach past the end of memory"
        ))),
    }
}

/// # Safety
///
/// `start` is null or valid for reads of `size` bytes during `'a`.
pub(crate) unsafe fn host_bytes<'a>(start: *const c_void, size: usize) -> Outcome<&'a [u8]> {
    check_host(start, size)?;
    Ok(match size {
        0 if start.is_null() => &[],
        // SAFETY: by this function's contract, and the range was checked.
        _ => unsafe { std::slice::from_raw_parts(start.cast(), size) },
    })
}

/// # Safety
///
/// `text` is null or a C string that lives during `'a`.
pub(crate) unsafe fn read_text<'a>(text: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: by this function's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

/// The `user` argument of a callback. The caller makes sure that any thread may use what it points to.
#[derive(Clone, Copy)]
pub(crate) struct User(*mut c_void);

// SAFETY: the header says that callbacks run on any thread, and the pointer is only passed back.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

impl User {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub fn get(self) -> *mut c_void {
        self.0
    }
}

/// A struct that begins with its own size, so that later releases can add fields.
///
/// # Safety
///
/// The type is `repr(C)`, starts with a `usize`, and is valid when all zeroes.
pub(crate) unsafe trait Growing: Sized {
    const NAME: &str;
    /// Its size in the first release.
    const FIRST_SIZE: usize;
}

/// Implements [`Growing`] for a type that meets its contract, and checks the size that was released.
macro_rules! unsafe_sized_struct {
    ($type:ident, $first_size:literal) => {
        // SAFETY: each use of the macro says why.
        unsafe impl $crate::abi::Growing for $type {
            const NAME: &str = stringify!($type);
            const FIRST_SIZE: usize = $first_size;
        }
        static_assertions::const_assert!(size_of::<$type>() >= $first_size);
    };
}
pub(crate) use unsafe_sized_struct;

/// A sized struct in the caller's memory, which may be of an older or a newer release than ours.
pub(crate) struct SizedStruct<T> {
    start: *mut T,
    size: usize,
}

impl<T: Growing> SizedStruct<T> {
    /// # Safety
    ///
    /// `start` is null, or points to as many bytes as its first field says for as long as the
    /// result is used. They are writable if [`write`](Self::write) is called.
    pub unsafe fn at(start: *const T) -> Outcome<Option<Self>> {
        // SAFETY: by this function's contract.
        let Some(&size) = (unsafe { start.cast::<usize>().as_ref() }) else {
            return Ok(None);
        };
        if !(T::FIRST_SIZE..=LARGEST_STRUCT).contains(&size) {
            let message = format!("the size field is {size}; set it to sizeof({})", T::NAME);
            return Err(Failure::argument(message));
        }
        let start = start.cast_mut();
        Ok(Some(Self { start, size }))
    }

    /// Fields that the caller lacks read as zero. Fields that we lack must be zero.
    pub fn read(&self) -> Outcome<T> {
        let known = self.size.min(size_of::<T>());
        let (start, mut value) = (self.start.cast::<u8>(), MaybeUninit::<T>::zeroed());
        // SAFETY: `at` vouches for `size` bytes.
        let newer = unsafe { std::slice::from_raw_parts(start.add(known), self.size - known) };
        if newer.iter().any(|byte| *byte != 0) {
            let message = format!("{} sets a field that needs a newer liboffmap", T::NAME);
            return Err(Failure::argument(message));
        }
        // SAFETY: both sides hold `known` bytes, and zeroes are valid for the rest.
        unsafe {
            start.copy_to(value.as_mut_ptr().cast(), known);
            Ok(value.assume_init())
        }
    }

    /// Fills the fields that both sides know, zeroes any others, and leaves the size alone.
    pub fn write(&self, value: &T) {
        let (head, known) = (size_of::<usize>(), self.size.min(size_of::<T>()));
        let (from, to) = (
            std::ptr::from_ref(value).cast::<u8>(),
            self.start.cast::<u8>(),
        );
        // SAFETY: `at` vouches for `size` bytes, and `value` has `known`.
        unsafe {
            from.add(head).copy_to(to.add(head), known - head);
            to.add(known).write_bytes(0, self.size - known);
        }
    }
}
