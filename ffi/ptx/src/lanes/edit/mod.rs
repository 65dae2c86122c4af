//! Writes the PTX for what has been proved. Nothing here refuses a region.

mod captures;
mod frames;
mod function;
mod inline;
mod kernel;
mod leaders;
mod object;
mod share;
mod updates;

pub use self::object::{Additions, export};
