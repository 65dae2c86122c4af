//! `libgomp-plugin-nvptx.so.1`: libgomp's offload plugin interface over offmap, on CUDA or on the
//! host device. It deals with libgomp's versions, images, launches and ordering, and leaves all
//! memory policy to the `offmap` crate. docs/code.md gives the order in which the modules import
//! each other.
//!
//! Nothing here may use a thread-local with a destructor, because the exiting thread has run those
//! before libgomp finalises its devices.

#![warn(clippy::print_stderr)]

mod check;
mod context;
mod data;
mod device;
mod engine;
mod entry;
mod error;
mod gomp;
mod interop;
mod launch;
mod observe;
mod plugin;
mod queues;
mod sys;
