//! The memory of one device: its maps, the segments that hold them, and the pinned staging memory.
//!
//! Nothing here waits, and nothing here runs code of the caller's.

mod allocator;
mod batches;
mod limits;
mod maps;
mod pools;
mod release;
mod segments;
mod staging;
mod trim;

pub(crate) use self::allocator::Allocator;
pub use self::allocator::MapInfo;
pub use self::maps::{Map, MapId};
pub(crate) use self::maps::{Uses, add_ticket};
pub(crate) use self::pools::{Pools, Tier};
pub(crate) use self::release::OverLimit;
pub(crate) use self::segments::Source;
pub(crate) use self::staging::Chunk;
pub(crate) use self::trim::TICKS_PER_TIMEOUT;
