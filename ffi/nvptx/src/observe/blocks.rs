//! The program's live blocks, each with the line that mapped it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use offmap_places::Site;
use offmap_protocol::{Mapped, Tally};

/// A block remembers at most this many ranges of host memory.
const MAX_HOST_RANGES: usize = 16;

#[derive(Default)]
pub struct Block {
    pub size: u64,
    /// Its id in the trace. Later blocks have greater ones.
    pub id: u64,
    /// The call that allocated it.
    pub call: Site,
    /// Freeing it is up to libgomp alone.
    pub is_libgomps: bool,
    /// What that call counted for it, as an allocation and as uploads.
    pub map: Tally,
    pub uploads: Tally,
    /// Host memory that it was copied to or from. libgomp gathers small arrays in a buffer of its
    /// own, so these are only candidates for what is mapped.
    pub host_ranges: Vec<Range<u64>>,
    /// The `nowait` region whose arguments it holds. libgomp downloads its results and frees it only
    /// when the program waits for that region.
    pub nowait: Option<Nowait>,
    /// This shows the wait too, since libgomp never frees a block with two members of one structure.
    pub was_downloaded: bool,
}

pub struct Nowait {
    pub queue: u32,
    pub kernel: Arc<str>,
    pub site: Site,
}

impl Block {
    /// The directive that mapped it. libgomp maps the data of a `nowait` region from a later call.
    pub fn site(&self) -> Site {
        self.nowait.as_ref().map_or(self.call, |nowait| nowait.site)
    }

    pub fn note_host_range(&mut self, range: Range<u64>) {
        let holds = |known: &Range<u64>| known.start <= range.start && range.end <= known.end;
        if self.host_ranges.len() < MAX_HOST_RANGES && !self.host_ranges.iter().any(holds) {
            self.host_ranges.push(range);
        }
    }
}

/// The blocks by their device addresses.
#[derive(Default)]
pub struct Blocks(pub BTreeMap<u64, Block>);

impl Blocks {
    /// The block that holds a device address.
    pub fn holding(&mut self, address: u64) -> Option<&mut Block> {
        let (start, block) = self.0.range_mut(..=address).next_back()?;
        (address - start < block.size).then_some(block)
    }
}

/// Groups blocks by line, with the most bytes first.
pub fn by_line<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<Mapped> {
    let mut sites = BTreeMap::<Site, Mapped>::new();
    for block in blocks {
        let line = sites.entry(block.site()).or_default();
        (line.blocks, line.bytes) = (line.blocks + 1, line.bytes + block.size);
    }
    let with_place = |(site, line): (Site, _)| Mapped {
        place: site.place(),
        ..line
    };
    Mapped::merge(sites.into_iter().map(with_place))
}
