//! A test double of the CUDA driver. README.md describes its controls and checks.
//!
//! All state is behind one lock, which is released while a call waits and while work runs. The
//! entry points trust their pointer arguments as far as the real driver does.

mod api;
mod call;
mod capture;
mod clock;
mod code;
mod control;
mod fault;
mod handle;
mod leaks;
mod memory;
mod order;
mod ptx;
mod rules;
mod settings;
mod state;
mod stop;
mod symbols;
mod uploads;
mod work;
mod worker;
