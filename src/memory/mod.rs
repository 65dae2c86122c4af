//! The memory of one device: its maps, the segments that hold them, and the pinned staging memory.
//!
//! Nothing here waits, and nothing here runs code of the caller's.

mod allocator;
mod batches;
mod maps;
mod release;
mod segments;
mod staging;

pub(crate) use self::allocator::Allocator;
pub use self::allocator::MapInfo;
pub use self::maps::{Map, MapId};
pub(crate) use self::maps::{Uses, add_ticket};
pub(crate) use self::release::OverLimit;
pub(crate) use self::segments::Segments;
pub(crate) use self::staging::Chunk;
