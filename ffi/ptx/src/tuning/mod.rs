//! Edits to an image's PTX that make GCC's code faster and leave its meaning alone.
//!
//! Each recognises one shape of code, and leaves anything else as it is.

mod fences;
mod sums;

use std::borrow::Cow;

/// `object`, a PTX text that ends in a NUL, tuned for a GPU whose compute capability starts with
/// `compute_major`.
pub fn tune(object: &[u8], compute_major: u32) -> Cow<'_, [u8]> {
    let tuned = str::from_utf8(object).ok().and_then(|text| {
        fences::narrow(text).or_else(|| (compute_major >= 6).then(|| sums::rewrite(text))?)
    });
    tuned.map_or(Cow::Borrowed(object), |text| text.into_bytes().into())
}
