//! Blocks and copies, with the checks and the ordering that programs get from GCC's plugin.

mod blocks;
mod copies;
mod places;
pub mod rectangle;
mod sharing;

pub use self::blocks::Blocks;
pub use self::copies::{Copies, Transfer};
