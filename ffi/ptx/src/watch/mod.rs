//! What `offmap run --check` needs from a program's kernels: a record of the memory that they use,
//! and two facts about their code.
//!
//! Only the program's own objects are read and edited. Accesses inside libgomp and the C library,
//! such as those of `memcpy`, are not recorded.

mod facts;
mod instrument;
mod own;
mod table;

pub use self::facts::{Facts, facts};
pub use self::instrument::{TABLE, instrument_all};
pub use self::table::Table;
