//! The sanitizer behind `offmap run --check`. docs/check.md says what it finds, for users.
//!
//! The plugin tells a [`Checker`] of each block, copy, launch and wait. Three things come of that:
//!
//! - A race is two operations that no wait orders (`order`) and whose footprints conflict
//!   (`operation`). A copy's footprint is known. A kernel's is learnt by a dry run on the host device
//!   (`on_host`), and from instrumented code on a GPU (`on_gpu`).
//! - An overrun is a change to the guard zones around a block (`guards`).
//! - An unmapped pointer is one that leads a dry run from device memory into the host's.
//!
//! A false alarm is worse than a miss. So a finding always rests on an access that was observed,
//! and never on what a kernel might do. This crate knows neither libgomp nor the driver.

mod blocks;
mod budget;
mod checker;
mod dry_run;
mod findings;
mod footprint;
mod guards;
mod host_memory;
mod launch;
mod memory;
mod on_gpu;
mod on_host;
mod operation;
mod order;
mod ranges;
mod sync;

pub use blocks::Origin;
pub use checker::Checker;
pub use launch::{Arguments, Launch, Running};
pub use memory::Memory;
pub use on_gpu::Watch;
pub use on_host::dry_run;
pub use operation::Queue;
