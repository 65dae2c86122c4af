//! The numbers by which a client names the driver's objects.

/// A context, stream, event, module, function or linker. No value is issued twice.
pub type Handle = usize;
