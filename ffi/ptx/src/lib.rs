//! Reads and edits the PTX that GCC writes for offloading.
//!
//! An image is a list of objects, each a PTX text that ends in a NUL. The plugin passes them through
//! [`edit`] before it links them. This crate works on text alone and knows no driver.

#![forbid(unsafe_code)]

mod edits;
pub mod heap;
pub mod lanes;
pub mod memory;
mod retry;
mod syntax;
mod target;
pub mod tuning;
pub mod watch;

pub use self::edits::{Edited, Edits, edit, objects_in};
