//! The conditions under which a region may be spread over the lanes. Nothing here writes PTX.

mod callees;
mod frames;
mod mapping;
mod reductions;
mod region;
mod share;
mod simd;
mod statements;
mod updates;
mod walk;

pub use self::callees::{Callees, PRINT};
pub use self::frames::{Fork, Frames, Place};
pub use self::mapping::Mapping;
pub use self::reductions::Reduction;
pub use self::region::{Parallel, Proof, prove};
pub use self::share::{Division, Share};
pub use self::statements::{Statements, check};
pub use self::updates::{LOCK, UNLOCK, Update};
pub use self::walk::Walk;
