//! Reads and edits the PTX that GCC writes for offloading.
//!
//! An image is a list of objects, each a PTX text that ends in a NUL. The plugin passes them through
//! the edits here before it links them. This crate works on text alone and knows no driver.

#![forbid(unsafe_code)]

pub mod heap;
mod syntax;
pub mod tuning;
