//! Stream order, as vector clocks, and the checks for memory in use that rest on it.
//!
//! Memory is in use from the submission of an operation until the client has been told that the
//! operation is complete. So the checks do not depend on how fast the work happens to run.

use std::ops::Range;

use crate::clock::Clock;
use crate::handle::Handle;
use crate::memory::Use;
use crate::rules::Rule;
use crate::state::{Operation, State, Stream};
use crate::work::Work;

/// How many uses a stream remembers. This bounds the cost of a submission.
const USES_KEPT: usize = 512;

/// Adds to `clock` all that has been submitted to a stream, and all that it waits for.
fn include(clock: &mut Clock, handle: Handle, stream: &Stream) {
    clock.merge(&stream.after);
    if stream.seen < stream.submitted {
        clock.advance(handle, stream.submitted);
    }
}

impl State {
    pub fn reached(&self, clock: &Clock) -> bool {
        clock.points().all(|(handle, number)| {
            self.streams
                .get(&handle)
                .is_none_or(|stream| stream.completed >= number)
        })
    }

    /// Notes that the client knows `clock` to have been reached.
    pub fn see(&mut self, clock: &Clock) {
        for (handle, number) in clock.points() {
            let Some(stream) = self.streams.get_mut(&handle) else {
                continue;
            };
            stream.seen = stream.seen.max(number);
            let over = stream
                .uses
                .partition_point(|&(number, _)| number <= stream.seen);
            stream.uses.drain(..over);
            self.forget_if_finished(handle);
        }
    }

    pub fn forget_if_finished(&mut self, handle: Handle) {
        let stream = &self.streams[&handle];
        if stream.destroyed && stream.seen == stream.submitted {
            self.remove_stream(handle);
        }
    }

    pub fn remove_stream(&mut self, handle: Handle) {
        if let Some(wake) = self.streams.remove(&handle).and_then(|stream| stream.wake) {
            wake.notify_one();
        }
    }

    /// All the work submitted to a context.
    pub fn everything(&self, context: Handle) -> Clock {
        self.clock_of(|stream| stream.context == context)
    }

    /// What a query of the stream covers. The legacy stream answers for the blocking streams too.
    pub fn submitted_to(&self, handle: Handle) -> Clock {
        let stream = &self.streams[&handle];
        if self.contexts[&stream.context].legacy == handle {
            return self.clock_of(|other| other.context == stream.context && !other.non_blocking);
        }
        let mut clock = Clock::default();
        include(&mut clock, handle, stream);
        clock
    }

    fn clock_of(&self, wanted: impl Fn(&Stream) -> bool) -> Clock {
        let mut clock = Clock::default();
        for (&handle, stream) in self.streams.iter().filter(|(_, stream)| wanted(stream)) {
            include(&mut clock, handle, stream);
        }
        clock
    }

    /// Begins an action in a stream: orders it after `extra` and after what the legacy stream
    /// implies, and returns all that it now waits for.
    pub fn order(&mut self, handle: Handle, extra: &Clock) -> Clock {
        let mut clock = self.submitted_to(handle);
        clock.merge(extra);
        let stream = &self.streams[&handle];
        if !stream.non_blocking {
            let legacy = self.contexts[&stream.context].legacy;
            include(&mut clock, legacy, &self.streams[&legacy]);
        }
        clock.retain(|handle, number| {
            self.streams
                .get(&handle)
                .is_some_and(|stream| stream.seen < number)
        });
        if let Some(stream) = self.streams.get_mut(&handle) {
            stream.after.clone_from(&clock);
        }
        clock
    }

    /// Queues work, and returns the clock of its completion.
    pub fn enqueue(&mut self, handle: Handle, work: Work, uses: Vec<Use>) -> Clock {
        let after = self.order(handle, &Clock::default());
        for new in &uses {
            self.check_reuse(handle, &after, new);
        }
        let mut done = after.clone();
        if let Some(stream) = self.streams.get_mut(&handle) {
            stream.submitted += 1;
            done.advance(handle, stream.submitted);
            stream
                .uses
                .extend(uses.into_iter().map(|new| (stream.submitted, new)));
            stream
                .uses
                .drain(..stream.uses.len().saturating_sub(USES_KEPT));
            stream.queue.push_back(Operation { after, work });
        }
        done
    }

    fn check_reuse(&self, handle: Handle, after: &Clock, new: &Use) {
        for (&other, stream) in self
            .streams
            .iter()
            .filter(|(_, stream)| !stream.uses.is_empty())
        {
            let ordered = after.get(other);
            let unordered = stream
                .uses
                .iter()
                .rev()
                .take_while(|(number, _)| *number > ordered);
            let mut unordered = unordered.map(|(_, old)| old);
            let clash =
                unordered.find(|old| (old.writes || new.writes) && old.overlaps(&new.range));
            if let Some(old) = clash {
                Rule::Reuse.broken(format_args!(
                    "{} on stream {handle:#x} touches {} with no order after {} on stream \
                     {other:#x}, which touches {}",
                    new.by,
                    Span(&new.range),
                    old.by,
                    Span(&old.range),
                ));
            }
        }
    }

    pub fn uses(&self) -> impl Iterator<Item = &Use> {
        self.streams
            .values()
            .flat_map(|stream| &stream.uses)
            .map(|(_, each)| each)
    }

    pub fn check_free(&self, call: &str, range: &Range<usize>) {
        if let Some(user) = self.uses().find(|each| each.overlaps(range)) {
            Rule::Free.broken(format_args!(
                "{call} of {} while {} may still be using {}",
                Span(range),
                user.by,
                Span(&user.range),
            ));
        }
    }
}

struct Span<'a>(&'a Range<usize>);

impl std::fmt::Display for Span<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} bytes at {:#x}", self.0.len(), self.0.start)
    }
}
