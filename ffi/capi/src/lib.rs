//! liboffmap: handles, error numbers and a panic guard over the `offmap` crate.
//!
//! `include/offmap.h` is generated from this crate by `tests/header.rs`, so its doc comments are
//! written for C programmers. The rules that all functions share are in `preamble.h`. They are the
//! safety contract of every `unsafe` function here.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod abi;
mod handles;

pub mod status;

pub mod config;

pub mod device;

pub mod stream;

pub mod map;

pub mod copy;

pub mod pinned;

pub mod operation;

pub mod present;

pub mod inspect;

pub mod fini;

pub mod backend;

pub mod callbacks;

pub mod report;

pub mod exit;
