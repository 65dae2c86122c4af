//! Launches of OpenACC kernels.

use offmap::Stream;

use crate::check::{Arguments, Mode};
use crate::engine::{Kernel, Launch};
use crate::error::Outcome;
use crate::gomp::geometry::Dims;
use crate::gomp::{self, profiling};
use crate::queues::{Queue, Queues};

/// Launches `kernel` on `queue`. With no queue, it launches and waits.
pub fn exec(
    queues: &Queues,
    kernel: &Kernel,
    array: Arguments,
    dims: Dims,
    queue: Option<&Queue>,
) -> Outcome<()> {
    let _call = (queues.sync.context.observer).kernel_call(kernel, queue.is_none());
    // The array is at the head of the construct's own block, if libgomp has uploaded it.
    let own = match array {
        Arguments::InBlock(own) => Some(own),
        Arguments::Apart(_) => None,
    };
    let construct = match queue {
        None => queues.read_back.begin(&queues.sync.context, kernel, own),
        Some(_) => None,
    };
    let start = |stream: &Stream| {
        let (libgomp, queue) = (gomp::get(), queue.unwrap_or(&queues.sync));
        let (context, mut dims) = (&queue.context, kernel.dims.or(dims));
        if !dims.is_chosen() {
            let defaults = [libgomp.default_dim(0), libgomp.default_dim(1), 0].into();
            dims = dims.choose(defaults, context.engine.occupancy(kernel, dims.threads())?);
        }
        let name = kernel.symbol.to_str().unwrap_or(&kernel.label);
        dims.check(name, kernel.max_threads)?;
        libgomp.debug(format_args!(
            "  nvptx_exec: kernel {name}: launch gangs={}, workers={}, vectors={}",
            dims.gangs, dims.workers, dims.vector
        ));
        let launch = |checked: Option<&_>| {
            let (mut operation, array) = match array {
                Arguments::InBlock(address) => (stream.begin()?, address),
                Arguments::Apart([]) => (stream.begin()?, 0),
                Arguments::Apart(bytes) => queue.arguments.begin(stream, bytes)?,
            };
            let launch = Launch::OpenAcc { dims, array };
            let on = (stream, queue.number);
            context.launch(on, &mut operation, kernel, launch, checked)
        };
        let submit = |checked: Option<&_>| context.with_room(|| launch(checked));
        let on = (stream, Mode::OpenAcc(queue.number));
        // The tool's callbacks run outside the operation, which fini would have to wait for.
        profiling::launching(&kernel.symbol, dims, || {
            context.check.launch(on, kernel, array, submit)
        })?;
        libgomp.debug(format_args!("  nvptx_exec: kernel {name}: finished"));
        Ok(())
    };
    let Some(construct) = construct else {
        return queues.submit(queue, start);
    };
    queues.synchronously(|stream| {
        start(stream)?;
        construct.after_launch(stream);
        construct.wait(stream)?;
        Ok(false)
    })?;
    construct.finish();
    Ok(())
}
