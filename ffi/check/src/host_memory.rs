//! What the process has mapped.

use std::io;
use std::ops::Range;

use crate::ranges::Ranges;

/// The process's writable memory.
pub struct Writable {
    pub all: Ranges,
    /// The part that `malloc` cannot have returned: the main stack and initialised variables.
    pub outside_heaps: Ranges,
    /// The part that a child process would share, such as a mapped file.
    pub shared: Ranges,
}

impl Writable {
    pub fn read() -> io::Result<Self> {
        let maps = std::fs::read("/proc/self/maps")?;
        let maps = String::from_utf8_lossy(&maps);
        let writable: Vec<_> = maps.lines().filter_map(parse).collect();
        let ranges = |wanted: fn(&Mapping) -> bool| {
            let chosen = writable.iter().filter(|mapping| wanted(mapping));
            chosen.map(|mapping| mapping.range.clone()).collect()
        };
        Ok(Self {
            all: ranges(|_| true),
            outside_heaps: ranges(|each| each.name == "[stack]" || each.name.starts_with('/')),
            shared: ranges(|each| each.is_shared),
        })
    }
}

struct Mapping<'a> {
    range: Range<u64>,
    is_shared: bool,
    /// The first word of its name.
    name: &'a str,
}

/// The mapping on a line of `/proc/self/maps`, if it is writable.
fn parse(line: &str) -> Option<Mapping<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let access = fields.next().filter(|access| access.starts_with("rw"))?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
    Some(Mapping {
        range: start?..end?,
        is_shared: access.ends_with('s'),
        name: fields.nth(3).unwrap_or_default(),
    })
}

/// Whether `address` is in any mapping of the process, as a pointer would be.
pub fn is_mapped(address: u64) -> bool {
    // SAFETY: `sysconf` has no preconditions, and `mincore` writes one byte for one page.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as u64;
        libc::mincore((address / page * page) as *mut _, 1, &mut 0) == 0
    }
}
