//! Device memory for asynchronous offloading.
//!
//! offmap knows which maps each stream is still using, reclaims them as events complete, and at
//! fini drains or abandons those still active. Nothing waits in order to free, and nothing in use
//! is ever freed.
//!
//! ```
//! use offmap::{Buffer, Device, FiniPolicy};
//!
//! let device = Device::host(64 << 20)?; // or Device::cuda(0)?
//! let stream = device.create_stream()?;
//!
//! let buffer = Buffer::from_slice(&stream, &[1.0_f32, 2.0, 3.0])?;
//! let readback = buffer.start_download(&stream)?;
//! drop(buffer); // Both copies may still be running.
//!
//! assert_eq!(readback.wait()?, [1.0, 2.0, 3.0]);
//! assert_eq!(device.fini(FiniPolicy::default()).abandoned, 0);
//! # Ok::<(), offmap::Error>(())
//! ```
//!
//! A [`Buffer`] is a typed map that releases itself, and a kernel gets one through an
//! [`Operation`]. Beneath it, [`Device`] and [`Stream`] work in bytes and [`MapId`]s.
//!
//! | Feature | Adds | Links |
//! |---|---|---|
//! | none | The host back end, and CUDA with the driver opened at run time | nothing |
//! | `cudarc` | `backend::cuda::CudarcDevice`, for cudarc's contexts, streams and launches | nothing |
//! | `cust` | `backend::cuda::CustDevice`, for cust's contexts, streams and `launch!` | `libcuda` |
//! | `hip` | `backend::hip`, for AMD GPUs | `libamdhip64` |

mod api;
pub mod backend;
mod collect;
mod config;
mod error;
mod fini;
mod hal;
mod memory;
mod pool;
mod submit;
mod sys;
mod track;
mod transfer;

pub use api::buffer::Buffer;
pub use api::completion::Completion;
pub use api::copies::Download;
pub use api::device::Device;
pub use api::pinned::PinnedBuffer;
pub use api::present_table::{HostRange, Present, References};
pub use api::readback::Readback;
pub use api::snapshot::{BlockInfo, BlockState, SegmentInfo};
pub use api::stats::Stats;
pub use api::stream::{Stream, StreamOptions};
pub use api::view::{Address, View, ViewMut};
pub use bytemuck::Pod;
#[doc(hidden)]
pub use config::parse;
pub use config::{Config, FiniPolicy, MemoryLimit};
pub use error::{BusyStream, Error, Result};
pub use fini::FiniReport;
pub use memory::{Map, MapId, MapInfo};
pub use submit::{Operation, Place};
#[doc(hidden)]
pub use sys::sync::forget_held_locks;
#[doc(hidden)]
pub use sys::thread::spawn as spawn_thread;
pub use track::Ticket;
pub use transfer::Arrival;

static_assertions::assert_impl_all!(Device: Send, Sync, Clone);
static_assertions::assert_impl_all!(Stream: Send, Sync);
static_assertions::assert_impl_all!(Ticket: Send, Sync);
static_assertions::assert_impl_all!(Download: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);
