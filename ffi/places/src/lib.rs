//! Which line of a program called libgomp.
//!
//! libgomp tells a plugin sizes and addresses, but never where a directive is. So the plugin walks
//! the stack to the program's call, which gives a [`Site`]. That is cheap enough to do for each
//! copy and launch. Only when something is printed does the site become a
//! [`Place`](offmap_protocol::Place), from the program's DWARF and its source.
//!
//! A place is as good as the compiler's line table. If the compiler ends a function with a jump
//! into libgomp, as it may for a last `wait`, the place is the call of that function.

pub mod loaded;
mod resolve;
mod site;
mod source;
mod stack;

pub use resolve::resolve;
pub use site::{Site, calling_functions, forget_addresses, set_libgomp};
