//! Names for people.

use std::fmt::{self, Write};

/// Turns a kernel's symbol into the function that holds its region, and the region's number.
///
/// ```
/// # use offmap_protocol::kernel_name;
/// assert_eq!(kernel_name("_Z5relaxPfi$_omp_fn$2"), "relax [region 2]");
/// assert_eq!(kernel_name("__grid_MOD_step$_omp_fn$0"), "grid::step [region 0]");
/// ```
pub fn kernel_name(symbol: &str) -> String {
    let mut parts = symbol
        .split(SEPARATORS)
        .skip_while(|part| *part != "_omp_fn");
    match parts.nth(1) {
        Some(region) => format!("{} [region {region}]", function_name(symbol)),
        None => demangle(symbol),
    }
}

/// What GCC puts before the suffixes of a clone or a region. PTX has `$` where others have `.`.
const SEPARATORS: [char; 2] = ['$', '.'];

/// The function of the source that a symbol's code comes from, without C++'s parameter list.
pub fn function_name(symbol: &str) -> String {
    demangle(symbol.split(SEPARATORS).next().unwrap_or_default())
}

fn demangle(symbol: &str) -> String {
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new();
        let parsed = cpp_demangle::Symbol::new(symbol).ok()?;
        parsed.demangle(&options.no_params().no_return_type()).ok()
    };
    let fortran = || {
        let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
        Some(format!("{module}::{procedure}"))
    };
    // Only `_Z` marks a C++ symbol: the demangler would read a C function `f` as the type `float`.
    let name = if symbol.starts_with("_Z") {
        cpp()
    } else {
        fortran()
    };
    name.unwrap_or_else(|| symbol.to_owned())
}

/// The letters for the `number`th queue that a program used: A to Z, then AA, and so on.
///
/// libgomp never tells a plugin the `async` argument, and a number would be taken for it.
pub fn queue_letters(number: u32) -> String {
    let Some(before) = number.checked_sub(1) else {
        return String::new();
    };
    let mut letters = queue_letters(before / 26);
    letters.push(char::from(b'A' + (before % 26) as u8));
    letters
}

/// Shows text with its control characters escaped, so it cannot break a line or drive a terminal.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Unicode's separators and its changes of direction can disguise text too.
        let is_layout = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        self.0
            .chars()
            .try_for_each(|c| match c.is_control() || is_layout(c) {
                true => write!(f, "{}", c.escape_default()),
                false => f.write_char(c),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_named_by_function_and_region() {
        for (symbol, name) in [
            ("main$_omp_fn$0", "main [region 0]"),
            ("main._omp_fn.12", "main [region 12]"),
            ("f$_omp_fn$1", "f [region 1]"),
            ("busy$constprop$0$_omp_fn$3", "busy [region 3]"),
            ("inner$1$_omp_fn$0$lto_priv$0", "inner [region 0]"),
            (
                "_ZN2ns4axpyIdEEvPT_$_omp_fn$0",
                "ns::axpy<double> [region 0]",
            ),
            ("_Zbroken$_omp_fn$0", "_Zbroken [region 0]"),
            ("no.region", "no.region"),
            ("", ""),
        ] {
            assert_eq!(kernel_name(symbol), name);
        }
    }

    #[test]
    fn queues_are_lettered() {
        assert_eq!(
            [1, 2, 26, 27, 703].map(queue_letters),
            ["A", "B", "Z", "AA", "AAA"]
        );
    }

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(Printable("é\n\x1b[2J").to_string(), "é\\n\\u{1b}[2J");
        assert_eq!(Printable("a\u{202e}b").to_string(), "a\\u{202e}b");
    }
}
