//! OpenMP's interop objects, which hand the device, its context and a stream to foreign code.

pub mod properties;

use offmap::Stream;

use self::properties::{Handles, Runtime};
use crate::context::Context;
use crate::error::Outcome;

/// The plugin's part of an interop object, from its `init` to its `destroy`.
pub struct Interop {
    /// `None` on the host device, which has no foreign runtime.
    pub handles: Option<Handles>,
    stream: Option<Stream>,
}

impl Interop {
    pub fn new(context: &Context, runtime: &'static Runtime, with_stream: bool) -> Outcome<Self> {
        let gpu = context.engine.gpu();
        // Regions and copies follow the default stream, and that follows a blocking stream.
        let create = |_| context.create_stream("an interop stream", true);
        let stream = gpu.filter(|_| with_stream).map(create).transpose()?;
        let handles = gpu.map(|gpu| Handles {
            runtime,
            device: gpu.device,
            context: gpu.context,
            stream: stream.as_ref().map(|stream| stream.expose().0),
        });
        Ok(Self { handles, stream })
    }

    /// Waits for the foreign work on its stream.
    pub fn wait(&self, context: &Context) -> Outcome<()> {
        let waited = self.stream.as_ref().map_or(Ok(()), Stream::synchronize);
        context.fail_on_fault(waited)
    }
}
