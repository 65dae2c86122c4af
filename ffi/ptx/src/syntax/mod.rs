//! Reads PTX as GCC writes it.

mod function;
mod graph;
mod image;
mod line;
mod object;

pub use self::function::{Access, Frame, Function, Kind, Part};
pub use self::graph::Graph;
pub use self::image::{Image, Symbol};
pub use self::line::{Guard, Line, address, bits, is_in_name, names, registers, rename};
pub use self::object::{DEFINITION, Item, Object, edit_functions};
