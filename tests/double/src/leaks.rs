//! What a client has left behind when the driver shuts down.

use crate::handle::Handle;
use crate::memory::Kind;
use crate::rules::Rule;
use crate::state::State;

/// What a context still owns, by kind.
pub fn owned(state: &State, context: Handle) -> [(&'static str, usize); 5] {
    let memory = |kinds: [Kind; 2]| {
        let blocks = state.memory.iter();
        blocks
            .filter(|block| block.context == context && kinds.contains(&block.kind))
            .count()
    };
    let legacy = state.contexts.get(&context).map(|context| context.legacy);
    let streams = state.streams.iter().filter(|&(&handle, stream)| {
        stream.context == context && !stream.destroyed && Some(handle) != legacy
    });
    [
        ("device blocks", memory([Kind::Device, Kind::Managed])),
        ("host blocks", memory([Kind::Pinned, Kind::Registered])),
        ("streams", streams.count()),
        (
            "events",
            state
                .events
                .values()
                .filter(|event| event.context == context)
                .count(),
        ),
        (
            "modules",
            state
                .modules
                .values()
                .filter(|module| module.context == context)
                .count(),
        ),
    ]
}

/// Leaking is right after a failure, and when the client leaves work behind.
pub fn check(state: &State) {
    if state.failure_injected {
        return;
    }
    for (&handle, context) in &state.contexts {
        let mut streams = state
            .streams
            .values()
            .filter(|stream| stream.context == handle);
        if context.sticky.is_some() || streams.any(|stream| stream.seen < stream.submitted) {
            continue;
        }
        let left = owned(state, handle)
            .into_iter()
            .filter(|&(_, count)| count > 0);
        let left: Vec<_> = left
            .map(|(what, count)| format!("{count} {what}"))
            .collect();
        if !left.is_empty() {
            let device = context.device;
            Rule::Leak.broken(format_args!(
                "device {device} still has {}",
                left.join(", ")
            ));
        }
    }
    if !state.links.is_empty() {
        Rule::Leak.broken(format_args!(
            "{} linkers were never destroyed",
            state.links.len()
        ));
    }
}
