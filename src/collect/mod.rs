//! The collector: it runs callbacks, reclaims maps and finds memory for an allocation.
//!
//! It works inside ordinary calls. Its thread wakes only for what must happen unprompted.

mod alloc;
mod callbacks;
mod collector;
mod request;
mod shortage;
mod top_up;
mod worker;

pub(crate) use self::collector::Collector;
pub(crate) use self::request::Request;
