//! Reads PTX as GCC writes it.

mod line;
mod object;

pub use self::line::{Guard, Line, registers};
pub use self::object::{DEFINITION, edit_functions};
