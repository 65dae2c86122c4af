//! Finds the directive at a line of C, C++ or Fortran.
//!
//! Only a directive or a call of the OpenACC or OpenMP library is quoted. GCC gives the end of a
//! data region the line of whatever statement came last, which would only mislead.

use std::path::Path;

/// Larger sources are not read.
const MAX_SOURCE_BYTES: u64 = 16 << 20;
/// Longer quotations are cut short.
const MAX_CHARACTERS: usize = 300;
/// A region's first instruction is taken to be at most this many lines below its directive.
const REGION_REACH: usize = 30;

/// The first line and the text of the directive at `line`, which counts from 1. With `is_region`,
/// the line may be anywhere near the start of a `target` region.
pub fn quote(path: &Path, line: u32, is_region: bool) -> Option<(u32, String)> {
    // Opening a pipe would wait for ever.
    let file = path.metadata().ok()?;
    (file.is_file() && file.len() <= MAX_SOURCE_BYTES).then_some(())?;
    let bytes = std::fs::read(path).ok()?;
    quote_from(&String::from_utf8_lossy(&bytes), line, is_region)
}

fn quote_from(text: &str, line: u32, is_region: bool) -> Option<(u32, String)> {
    let lines: Vec<_> = text.lines().collect();
    let index = (line as usize).checked_sub(1)?;
    let own_line = lines.get(index)?;
    let (first, text) = if is_region {
        let mut above = (0..=index).rev().take(REGION_REACH);
        above.find_map(|at| {
            directive(&lines, at).filter(|(_, text)| text.to_ascii_lowercase().contains(" target"))
        })?
    } else {
        let call = || calls_library(own_line).then(|| (index, (*own_line).to_owned()));
        directive(&lines, index).or_else(call)?
    };
    let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((cut, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.replace_range(cut.., "...");
    }
    Some((first as u32 + 1, text))
}

fn calls_library(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| word.starts_with("acc_") || word.starts_with("omp_") || word == "_pragma")
}

/// The directive that `lines[at]` is a part of, and the index of its first line.
fn directive(lines: &[&str], at: usize) -> Option<(usize, String)> {
    // gfortran gives the last line of a continued directive, and the C compilers the first.
    let continues = |at: usize| {
        lines
            .get(at)
            .is_some_and(|line| follows(lines[at - 1], line))
    };
    let first = (1..=at).rev().find(|&at| !continues(at)).unwrap_or(0);
    let opening = lines[first].trim_start();
    let pragma = opening.strip_prefix('#').map(str::trim_start);
    let is_directive = pragma.is_some_and(|rest| rest.starts_with("pragma"));
    (is_directive || after_sentinel(opening).is_some()).then_some(())?;

    let mut text = before_continuation(opening).to_owned();
    for at in (first + 1..).take_while(|&at| continues(at)) {
        let rest = after_sentinel(lines[at]).unwrap_or(lines[at]);
        let rest = match is_fixed_form_continuation(lines[at]) {
            true => &rest[1..],
            false => rest.trim_start().trim_start_matches('&'),
        };
        text = text + " " + before_continuation(rest);
    }
    Some((first, text))
}

/// Whether `line` continues `previous`.
fn follows(previous: &str, line: &str) -> bool {
    let both_fortran = after_sentinel(previous).is_some() && after_sentinel(line).is_some();
    match both_fortran {
        true => without_comment(previous).ends_with('&') || is_fixed_form_continuation(line),
        false => previous.trim_end().ends_with('\\'),
    }
}

/// What follows `!$acc`, `!$omp` or their fixed-form spellings.
fn after_sentinel(line: &str) -> Option<&str> {
    let (sentinel, rest) = line.trim_start().split_at_checked(5)?;
    let sentinel = sentinel.to_ascii_lowercase();
    let name = sentinel.strip_prefix(['!', 'c', '*'])?;
    matches!(name, "$acc" | "$omp").then_some(rest)
}

/// Fixed form marks a continuation in column 6.
fn is_fixed_form_continuation(line: &str) -> bool {
    let is_mark = |c: char| c.is_ascii_graphic() && c != '0';
    !line.starts_with([' ', '\t']) && after_sentinel(line).is_some_and(|r| r.starts_with(is_mark))
}

/// A line of a Fortran directive, without a comment after it.
fn without_comment(line: &str) -> &str {
    let rest = after_sentinel(line).unwrap_or_default();
    let comment = rest.find('!').map_or(0, |start| rest.len() - start);
    line[..line.len() - comment].trim_end()
}

fn before_continuation(line: &str) -> &str {
    let line = line.split_once("& !").map_or(line, |(code, _)| code);
    without_comment(line).trim_end_matches(['\\', '&'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quoted(text: &str, line: u32) -> Option<String> {
        quote_from(text, line, false).map(|(line, text)| format!("{line}: {text}"))
    }

    #[test]
    fn a_continued_directive_is_joined_from_any_of_its_lines() {
        let cases = [
            (
                "x;\n # pragma acc data \\\r\n\tcopy(a)\ny;",
                "# pragma acc data copy(a)",
            ),
            (
                "x\n !$ACC data & ! why\n !$acc& copy(a)\n!$acc wait",
                "!$ACC data copy(a)",
            ),
            ("x\n!$omp target &\n!$omp map(a)\ny", "!$omp target map(a)"),
            (
                "!$omp barrier\nc$omp target\nc$omp+map(a)\nc$omp do",
                "c$omp target map(a)",
            ),
        ];
        for (text, directive) in cases {
            for line in [2, 3] {
                assert_eq!(quoted(text, line), Some(format!("2: {directive}")));
            }
        }
    }

    #[test]
    fn other_statements_are_not_quoted() {
        let text = "  p = acc_malloc(n);\n  a[i] = stomp_count;\n#include <é>\n!$é€c\n";
        assert_eq!(quoted(text, 1).unwrap(), "1: p = acc_malloc(n);");
        for line in [0, 2, 3, 4, 5, u32::MAX] {
            assert_eq!(quoted(text, line), None);
        }
    }

    #[test]
    fn a_region_is_traced_back_to_its_target_directive() {
        let text = "#pragma omp target nowait\n{\n#pragma omp parallel for\nfor (;;);";
        let found = quote_from(text, 4, true).unwrap();
        assert_eq!(found, (1, "#pragma omp target nowait".into()));
    }

    #[test]
    fn a_long_directive_is_cut_between_characters() {
        let (_, text) = quote_from(&format!("#pragma {}", "é".repeat(999)), 1, false).unwrap();
        assert!(text.ends_with("é...") && text.chars().count() == MAX_CHARACTERS + 3);
    }

    #[test]
    fn only_regular_files_are_read() {
        assert_eq!(quote(Path::new("/dev/zero"), 1, false), None);
    }
}
