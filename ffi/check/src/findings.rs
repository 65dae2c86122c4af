//! The mistakes that the checker finds, and the words for them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use offmap_places::Site;
use offmap_protocol::{Bytes, Finding, Involved, Place};

use crate::blocks::{Block, Origin};
use crate::guards::{Damage, Side};
use crate::operation::{Action, Operation, Queue, Race};
use crate::sync::lock;

/// Findings beyond this many are dropped.
const MOST: usize = 100;

/// What the checker can say of who wrote to a guard zone.
#[derive(Clone, Copy)]
pub enum Culprit {
    Region(Site),
    /// Other kernels were running at the same time as this one.
    RegionOrAnother(Site),
    /// The damage was found when this line ran.
    Before(Site),
}

/// An access of a kernel that no GPU would allow.
pub struct StrayAccess {
    pub region: Site,
    pub statement: Site,
    pub address: u64,
}

pub enum Mistake {
    Race(Race),
    Overrun(Arc<Block>, Damage, Culprit),
    /// With the block that held the pointer and the offset there, unless it was an argument.
    HostPointer(StrayAccess, Option<(Arc<Block>, u64)>),
    NullPointer(StrayAccess),
}

type Sides = Vec<(&'static str, Site)>;

impl Mistake {
    fn kind(&self) -> &'static str {
        match self {
            Self::Race(_) => "race",
            Self::Overrun(..) => "overrun",
            Self::HostPointer(..) | Self::NullPointer(_) => "unmapped",
        }
    }

    /// The lines to show, each with its role. The first two tell one mistake from another.
    fn sides(&self) -> Sides {
        let source = |block: &Block| match block.origin {
            Origin::Allocation => ("allocated", block.site()),
            _ => ("mapped", block.site()),
        };
        let stray =
            |access: &StrayAccess| vec![("region", access.region), ("statement", access.statement)];
        match self {
            Self::Race(race) => {
                let both = race.operations.iter().zip(race.writes);
                let both =
                    both.map(|(operation, writes)| (verb(operation, writes), operation.site));
                both.chain(race.on_device.iter().map(|(block, _)| source(block)))
                    .collect()
            }
            Self::Overrun(block, _, culprit) => {
                let culprit = match *culprit {
                    Culprit::Region(site) | Culprit::RegionOrAnother(site) => ("region", site),
                    Culprit::Before(site) => ("noticed", site),
                };
                vec![culprit, source(block)]
            }
            Self::HostPointer(access, Some((block, _))) => {
                [stray(access), vec![source(block)]].concat()
            }
            Self::HostPointer(access, None) | Self::NullPointer(access) => stray(access),
        }
    }

    /// What happened, and what to do about it.
    fn words(&self) -> (String, &'static str) {
        const MAP_IT: &str = "map the data that it points to before the region runs";
        match self {
            Self::Race(race) => describe_race(race),
            Self::Overrun(block, damage, culprit) => (
                describe_overrun(block, *damage, *culprit),
                "compare the loop's bounds with the size that is mapped or allocated",
            ),
            Self::HostPointer(StrayAccess { address, .. }, stored) => {
                let pointer = match stored {
                    Some((block, offset)) => {
                        format!("the pointer at byte {offset} of {}", name(block))
                    }
                    None => "a pointer that it was given".into(),
                };
                let message = format!(
                    "a region followed {pointer} to host memory at {address:#x}, which was never \
                     mapped or attached; a GPU would fault"
                );
                let deep =
                    "map what it points to as well, and a member after the structure that holds it";
                (message, if stored.is_some() { deep } else { MAP_IT })
            }
            Self::NullPointer(StrayAccess { address, .. }) => {
                let message = format!(
                    "a region followed a null pointer to {address:#x}; a pointer to data that was \
                     never mapped may become null on the device"
                );
                (message, MAP_IT)
            }
        }
    }
}

fn name(block: &Block) -> String {
    let used = block.used();
    let what = match block.origin {
        Origin::Variable => "declared variable",
        _ => "block",
    };
    format!("a {what} of {}", Bytes(used.end - used.start))
}

fn verb(operation: &Operation, writes: bool) -> &'static str {
    match (&operation.action, writes) {
        (Action::Free, _) => "frees",
        (_, true) => "writes",
        (_, false) => "reads",
    }
}

fn noun(operation: &Operation) -> &'static str {
    match (&operation.action, operation.queue) {
        (Action::Kernel { .. }, Queue::Nowait) => "a nowait region",
        (Action::Kernel { .. }, _) => "a region",
        (Action::Upload(_), _) => "an upload",
        (Action::Download { .. }, _) => "a download",
        (Action::Copy, _) => "a copy",
        (Action::Free, _) => "the program",
    }
}

fn describe_race(race: &Race) -> (String, &'static str) {
    let ([first, second], [first_writes, second_writes]) = (&race.operations, race.writes);
    let memory = match &race.on_device {
        Some((block, _)) if matches!(second.action, Action::Free) => {
            format!("{}, which", name(block))
        }
        Some((block, at)) => format!("byte {} of {}, which", at - block.data.start, name(block)),
        None => "host memory that".into(),
    };
    let (queue, advice) = match (first.queue, second.queue) {
        (Queue::Nowait, _) => (
            "",
            "put a taskwait between the two, or give both a depend clause",
        ),
        (_, Queue::OpenAcc(_)) => (
            " on another queue",
            "give the second a wait clause for the first one's queue, or use one queue for both",
        ),
        _ => (
            " on a queue",
            "wait for the first one's queue before the second",
        ),
    };
    let message = format!(
        "{} {} {memory} {}{queue} {}, and no wait orders the two",
        noun(second),
        verb(second, second_writes),
        noun(first),
        verb(first, first_writes),
    );
    (message, advice)
}

fn describe_overrun(block: &Block, damage: Damage, culprit: Culprit) -> String {
    let who = match culprit {
        Culprit::Region(_) => "a region",
        Culprit::RegionOrAnother(_) => "a region, or another that ran beside it,",
        Culprit::Before(_) => "an earlier region or library call",
    };
    let how_far = match damage {
        Damage {
            is_beyond: true,
            distance,
            ..
        } => format!("at least {distance} bytes"),
        Damage { distance: 1, .. } => "1 byte".into(),
        Damage { distance, .. } => format!("up to {distance} bytes"),
    };
    let side = match damage.side {
        Side::After => "past the end",
        Side::Before => "before the start",
    };
    format!("{who} wrote {how_far} {side} of {}", name(block))
}

/// Passes on each mistake once, however often the program makes it.
pub struct Findings {
    deliver: Box<dyn Fn(Finding) + Send + Sync>,
    sites: Mutex<HashSet<(&'static str, [Site; 2])>>,
    /// One directive may have several sites, such as those of its download and its free.
    places: Mutex<HashSet<(&'static str, [Place; 2])>>,
}

/// A mistake is the same whichever of its two sides comes first.
fn sorted<T: Ord>(mut pair: [T; 2]) -> [T; 2] {
    pair.sort();
    pair
}

impl Findings {
    pub fn new(deliver: Box<dyn Fn(Finding) + Send + Sync>) -> Self {
        Self {
            deliver,
            sites: Mutex::default(),
            places: Mutex::default(),
        }
    }

    /// This reads the program's files to name a new mistake, so the caller holds no lock.
    pub fn add(&self, mistake: Mistake) {
        let (kind, sides) = (mistake.kind(), mistake.sides());
        let key = sorted([sides[0].1, sides[1].1]);
        if !lock(&self.sites).insert((kind, key)) {
            return;
        }
        let key = sorted(key.map(Site::place));
        let mut known = lock(&self.places);
        if known.len() == MOST || !known.insert((kind, key)) {
            return;
        }
        drop(known);
        let involved = sides.into_iter().map(|(role, site)| Involved {
            role: role.into(),
            place: site.place(),
        });
        let (message, advice) = mistake.words();
        (self.deliver)(Finding {
            kind: kind.into(),
            message,
            places: involved.filter(|each| each.place.is_known()).collect(),
            advice: advice.into(),
        });
    }
}
