//! Reads the values of settings as people type them.
//!
//! Letter case and surrounding spaces never matter. An `Err` holds what was expected, in words
//! that follow "expected".

use std::time::Duration;

/// The outcome of reading one value.
pub type Parsed<T> = Result<T, &'static str>;

/// Splits `1.5 GiB` into `1.5` and `gib`.
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Reads a number of bytes. `K`, `KB` and `KiB` all mean 1024, and so on up to `T`.
pub fn size(text: &str) -> Parsed<u64> {
    const EXPECTED: &str = "a size such as 512M or 2 GiB";
    let (number, unit) = quantity(text).ok_or(EXPECTED)?;
    let shift = match unit.as_str() {
        "" | "b" | "byte" | "bytes" if number.fract() == 0.0 => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(EXPECTED),
    };
    let bytes = number * (1u64 << shift) as f64;
    if bytes > (1u64 << 53) as f64 {
        return Err("a size of at most 8192 TiB");
    }
    Ok(bytes as u64)
}

/// Reads a percentage above 0 and up to 100, such as `12.5%`, as parts per million.
pub fn percentage(text: &str) -> Option<u32> {
    let (number, unit) = quantity(text)?;
    let parts = (number * 1e4).round();
    (unit == "%" && (1.0..=1e6).contains(&parts)).then_some(parts as u32)
}

/// Shows a number of bytes in a form that [`size`] reads, such as `1.5 GiB`.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        let decimals = usize::from(power > 0);
        let number = self.0 as f64 / (1u64 << (10 * power)) as f64;
        f.pad(&format!("{number:.decimals$} {unit}"))
    }
}

/// Reads a time limit; `none` gives `None`. A bare number counts seconds.
pub fn timeout(text: &str) -> Parsed<Option<Duration>> {
    const EXPECTED: &str = "a time such as 5s, 500ms or 2min, or none";
    let word = text.trim().to_ascii_lowercase();
    if matches!(&*word, "none" | "never" | "inf" | "infinite" | "unlimited") {
        return Ok(None);
    }
    let (number, unit) = quantity(text).ok_or(EXPECTED)?;
    let seconds = match unit.as_str() {
        "us" | "µs" => 1e-6,
        "ms" | "msec" | "millisecond" | "milliseconds" => 1e-3,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        _ => return Err(EXPECTED),
    };
    let limit = Duration::try_from_secs_f64(number * seconds);
    limit.map(Some).map_err(|_| EXPECTED)
}

/// Reads `on` or `off`, or one of their usual synonyms.
pub fn switch(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "1" | "true" | "yes" | "y" | "enabled" => Ok(true),
        "off" | "0" | "false" | "no" | "n" | "disabled" => Ok(false),
        _ => Err("on or off"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in [
            "512M",
            "512 MiB",
            " 512mb ",
            "0.5G",
            "536870912",
            "524288 k",
        ] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "M", "-1", "1.5", "1,5G", "12 parsecs", "99999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn timeouts_are_read_as_people_type_them() {
        for text in ["90", "90s", "90 S", "1.5min", "90000 ms"] {
            assert_eq!(timeout(text), Ok(Some(Duration::from_secs(90))), "{text}");
        }
        assert_eq!(timeout(" None"), Ok(None));
        for text in ["", "-5s", "5 fortnights", "99999999999999999999999h"] {
            assert!(timeout(text).is_err(), "{text}");
        }
    }

    #[test]
    fn switches_are_read_as_people_type_them() {
        assert_eq!(switch("ON"), Ok(true));
        assert_eq!(switch(" no "), Ok(false));
        assert_eq!(switch("maybe"), Err("on or off"));
    }
}
