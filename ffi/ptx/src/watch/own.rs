//! Tells the program's own objects from those of GCC's libraries.

/// The text of `object`, if it has any of the functions that GCC makes of regions.
pub fn own_text(object: &[u8]) -> Option<&str> {
    let text = str::from_utf8(object).ok()?;
    text.contains("$_omp_fn$").then_some(text)
}
