//! Writes the PTX for what has been proved. Nothing here refuses a region.

mod frames;
mod function;
mod inline;
mod kernel;
mod object;
mod updates;

pub use self::object::{Additions, export};
