//! The driver's entry points, under the symbol names that cuda.h selects. Handles and device
//! pointers are passed as the integers that they are.

mod capture;
mod context;
mod copy;
mod device;
mod event;
mod launch;
mod memory;
mod module;
mod stream;
