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
//! | `cust` | `backend::cuda::CustDevice`, for cust's contexts, streams and `launch!` | `libcuda` |
//! | `hip` | `backend::hip`, for AMD GPUs | `libamdhip64` |

mod alloc;
pub mod backend;
mod backlog;
mod budget;
mod buffer;
mod collector;
mod config;
mod device;
mod error;
mod fini;
mod gate;
mod index;
mod link;
mod live;
mod mailbox;
mod maps;
mod memory;
mod operation;
#[doc(hidden)]
pub mod parse;
mod patience;
mod pool;
mod prefetch;
mod present;
mod release;
mod state;
mod stats;
mod stream;
mod sync;
mod thread;
mod timeline;
mod transfer;

pub use buffer::{Address, Buffer, Readback};
pub use bytemuck::Pod;
pub use config::{Config, FiniPolicy};
pub use device::Device;
pub use error::{BusyStream, Error, Result};
pub use fini::FiniReport;
pub use maps::{Map, MapId};
pub use operation::{Operation, Place};
pub use present::{HostRange, Present, References};
pub use stats::{MapInfo, Stats};
pub use stream::{Stream, StreamOptions};
pub use timeline::Ticket;
pub use transfer::{Arrival, Download};

static_assertions::assert_impl_all!(Device: Send, Sync, Clone);
static_assertions::assert_impl_all!(Stream: Send, Sync);
static_assertions::assert_impl_all!(Ticket: Send, Sync);
static_assertions::assert_impl_all!(Download: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);
