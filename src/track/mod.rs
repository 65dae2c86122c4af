//! Follows the progress of each stream, with tickets and events.

mod activity;
mod guarded;
mod list;
mod pending;
mod streams;
mod timeline;

pub(crate) use self::guarded::GuardedBackend;
pub(crate) use self::pending::{Callback, Kept};
pub(crate) use self::streams::Streams;
pub use self::timeline::Ticket;
pub(crate) use self::timeline::{Origin, Timeline};
