//! Reads the addresses in the last message that libgomp printed.
//!
//! libgomp tells a plugin nothing when it ends a program. The address that it complains of is only
//! in its message, which it prints through C's `stderr`. So `--check` makes that stream line
//! buffered, as C allows it to be, in a buffer that is the plugin's. glibc leaves each line at the
//! start of the buffer until the next. If anything else is found there, no address is known.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

static BUFFER: [AtomicU8; 1024] = [const { AtomicU8::new(0) }; 1024];

/// The addresses of host memory in a message.
#[derive(Debug, PartialEq)]
pub struct Message {
    /// The first is the start of what the program asked for.
    pub addresses: Vec<u64>,
    /// It is about a `present` clause.
    pub is_not_present: bool,
}

/// Starts to keep the last line of `stderr`, unless the program has given that a buffer itself.
///
/// # Safety
///
/// The plugin is never unloaded.
pub unsafe fn keep_last() {
    unsafe extern "C" {
        static mut stderr: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    // SAFETY: the buffer lasts as long as the plugin, and atomics may be written through a pointer.
    unsafe {
        if __fbufsize(stderr) <= 1 {
            libc::setvbuf(
                stderr,
                BUFFER.as_ptr().cast_mut().cast(),
                libc::_IOLBF,
                BUFFER.len(),
            );
        }
    }
}

pub fn last() -> Option<Message> {
    let bytes = BUFFER.iter().map(|byte| byte.load(Relaxed));
    let line: Vec<_> = bytes
        .take_while(|byte| !matches!(byte, b'\n' | 0))
        .collect();
    parse(str::from_utf8(&line).ok()?)
}

fn parse(line: &str) -> Option<Message> {
    let text = line.strip_prefix("libgomp: ")?;
    let mut addresses = Vec::<u64>::new();
    for word in text.split(|c: char| !c.is_ascii_alphanumeric() && c != '+') {
        if let Some(digits) = word.strip_prefix("0x") {
            addresses.extend(u64::from_str_radix(digits, 16));
        } else if let Some(Ok(len @ 1..)) = word.strip_prefix('+').map(str::parse::<u64>) {
            // `[START,+LENGTH]` also names its last byte.
            addresses.extend(
                addresses
                    .last()
                    .and_then(|start| start.checked_add(len - 1)),
            );
        }
    }
    let is_not_present = text.contains("present");
    Some(Message {
        addresses,
        is_not_present,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_from_libgomps_lines_only() {
        let addresses = |line| parse(line).unwrap().addresses;
        assert_eq!(
            addresses("libgomp: [0x10..0x30) meets [0x20..0x28)"),
            [0x10, 0x30, 0x20, 0x28]
        );
        assert_eq!(addresses("libgomp: lacks [0xab0,+16]"), [0xab0, 0xabf]);
        assert_eq!(parse("solver: 0x10"), None);
    }
}
