//! What every entry point goes through: counting, injected failures, and the current context.

use std::cell::Cell;
use std::io::Write;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use crate::clock::Clock;
use crate::code::{self, Code, Result};
use crate::handle::Handle;
use crate::memory::Use;
use crate::rules::Rule;
use crate::settings::SETTINGS;
use crate::state::{Locked, PROGRESS, Phase, State};
use crate::stop::stop;
use crate::work::{IN_CALLBACK, Work};
use crate::worker;

/// How many operations a stream of driver 580 takes before a submission blocks.
const QUEUE_DEPTH: usize = 1022;

/// The process that first called the driver.
static OWNER: OnceLock<u32> = OnceLock::new();

// It has no destructor, so it still works in exit handlers.
thread_local! {
    pub static CONTEXT_STACK: Cell<ContextStack> = const { Cell::new(ContextStack::EMPTY) };
}

#[derive(Clone, Copy)]
pub struct ContextStack {
    handles: [Handle; 32],
    depth: usize,
}

impl ContextStack {
    const EMPTY: Self = Self {
        handles: [0; 32],
        depth: 0,
    };

    pub fn top() -> Option<Handle> {
        let stack = CONTEXT_STACK.get();
        stack.handles[..stack.depth].last().copied()
    }

    pub fn push(context: Handle) {
        let mut stack = CONTEXT_STACK.get();
        let Some(slot) = stack.handles.get_mut(stack.depth) else {
            stop(format_args!(
                "context: pushed {} deep and never popped",
                stack.depth
            ));
        };
        *slot = context;
        stack.depth += 1;
        CONTEXT_STACK.set(stack);
    }

    pub fn pop() -> Option<Handle> {
        let top = Self::top()?;
        let stack = CONTEXT_STACK.get();
        CONTEXT_STACK.set(Self {
            depth: stack.depth - 1,
            ..stack
        });
        Some(top)
    }
}

/// A pointer, which may be null, through which a call returns a value.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    pub fn set(self, value: T) -> Result {
        self.0.ok_or(code::INVALID_VALUE)?.write(value);
        Ok(())
    }

    pub fn set_if_wanted(self, value: T) {
        let _ = self.set(value);
    }
}

/// One call in progress.
pub struct Call {
    pub name: &'static str,
    pub state: Locked,
}

impl Deref for Call {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

pub fn in_forked_child() -> bool {
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

/// Runs the body of the entry point `name`.
pub fn call(name: &'static str, body: impl FnOnce(&mut Call) -> Result) -> Code {
    // Before taking the lock, which a thread of the parent may have held at the fork.
    if in_forked_child() {
        return Rule::Fork.refuse(
            code::NOT_INITIALIZED,
            format_args!("{name} in a forked child"),
        );
    }
    let mut call = Call {
        name,
        state: Locked::new(),
    };
    call.admit()
        .and_then(|()| body(&mut call))
        .err()
        .unwrap_or(0)
}

/// Runs a call that only reads the driver's state, and that clients make before most others. It is
/// neither counted nor made to fail, so that tests of each call do not take three times as long.
pub fn call_uncounted(body: impl FnOnce(&State) -> Result) -> Code {
    if in_forked_child() {
        return code::NOT_INITIALIZED;
    }
    let state = Locked::new();
    match state.phase {
        Phase::ShutDown => code::DEINITIALIZED,
        _ => body(&state).err().unwrap_or(0),
    }
}

impl Call {
    fn admit(&mut self) -> Result {
        let name = self.name;
        *self.calls.entry(name).or_default() += 1;
        log(name);
        if IN_CALLBACK.get() {
            let detail = format_args!("{name} inside a stream callback");
            return Err(Rule::Callback.refuse(code::NOT_PERMITTED, detail));
        }
        match self.phase {
            Phase::ShutDown => {
                let detail = format_args!("{name} after the driver has shut down");
                Err(Rule::Shutdown.refuse(code::DEINITIALIZED, detail))
            }
            Phase::Loaded if !matches!(name, "cuInit" | "cuDriverGetVersion") => {
                Err(code::NOT_INITIALIZED)
            }
            _ => (self.captures.admit_call(name)).and_then(|()| self.inject_failure()),
        }
    }

    fn inject_failure(&mut self) -> Result {
        let name = self.name;
        let due = self.failure.take_if(|failure| {
            if failure.name.as_deref().is_none_or(|wanted| wanted == name) {
                failure.countdown -= 1;
            }
            failure.countdown == 0
        });
        let Some(failure) = due else { return Ok(()) };
        log("failed");
        self.failure_injected = true;
        if failure.sticky {
            let contexts = match ContextStack::top() {
                Some(current) => vec![current],
                None => self.contexts.keys().copied().collect(),
            };
            for context in contexts {
                self.fault(context, failure.code);
            }
        }
        Err(failure.code)
    }

    /// The current context, which the call cannot do without.
    pub fn context(&self) -> Result<Handle> {
        let name = self.name;
        let Some(context) = ContextStack::top() else {
            let detail = format_args!("{name} with no current context");
            return Err(Rule::Context.refuse(code::INVALID_CONTEXT, detail));
        };
        if !self.contexts.contains_key(&context) {
            // A client cannot know that other code has reset the primary context until it asks.
            if self.is_primary(context) {
                return Err(code::CONTEXT_IS_DESTROYED);
            }
            let detail = format_args!("{name} in a context that has been destroyed");
            return Err(Rule::Context.refuse(code::CONTEXT_IS_DESTROYED, detail));
        }
        self.healthy(context).map(|()| context)
    }

    pub fn is_primary(&self, context: Handle) -> bool {
        (self.primaries.values()).any(|primary| primary.context == context)
    }

    pub fn healthy(&self, context: Handle) -> Result {
        self.sticky(context).map_or(Ok(()), Err)
    }

    pub fn same_context(&self, what: &str, owner: Handle, expected: Handle) -> Result {
        if owner == expected {
            return Ok(());
        }
        let detail = format_args!("{} with {what} of another context", self.name);
        Err(Rule::Context.refuse(code::INVALID_HANDLE, detail))
    }

    pub fn bad_handle(&self, what: &str, handle: Handle) -> Code {
        let detail = format_args!("{} on {handle:#x}, which is not a live {what}", self.name);
        Rule::Handle.refuse(code::INVALID_HANDLE, detail)
    }

    /// Resolves a `CUstream` to a stream and its context.
    pub fn stream(&self, handle: Handle) -> Result<(Handle, Handle)> {
        if handle <= 1 {
            let current = self.context()?;
            self.captures.admit_legacy_stream(current)?;
            return Ok((self.contexts[&current].legacy, current));
        }
        // CUDA documents an error here, but the real driver takes the context from the stream.
        if ContextStack::top().is_none() {
            Rule::Context.broken(format_args!("{} with no current context", self.name));
        }
        let stream = self.streams.get(&handle).filter(|stream| !stream.destroyed);
        let context = stream
            .ok_or_else(|| self.bad_handle("stream", handle))?
            .context;
        self.healthy(context).map(|()| (handle, context))
    }

    /// Resolves a `CUstream` that is to be given work, and waits until it has room.
    pub fn own_stream(&mut self, handle: Handle) -> Result<Handle> {
        let (stream, context) = loop {
            let (stream, context) = self.stream(handle)?;
            if self.streams[&stream].queue.len() < QUEUE_DEPTH {
                break (stream, context);
            }
            self.state.wait(&PROGRESS);
        };
        self.same_context("a stream", context, self.context()?)
            .map(|()| stream)
    }

    /// Queues work for the stream's thread, and returns the clock of its completion.
    pub fn submit(&mut self, handle: Handle, work: Work, uses: Vec<Use>) -> Clock {
        if self.captures.on(handle) {
            return Clock::default();
        }
        let done = self.enqueue(handle, work, uses);
        if let Some(stream) = self.streams.get_mut(&handle) {
            let wake = stream.wake.get_or_insert_with(|| worker::start(handle));
            wake.notify_one();
        }
        done
    }

    /// Answers whether `clock` has been reached, and notes that the client now knows.
    pub fn query(&mut self, context: Handle, clock: &Clock) -> Result {
        self.healthy(context)?;
        if !self.reached(clock) {
            return Err(code::NOT_READY);
        }
        self.see(clock);
        Ok(())
    }

    pub fn wait_for(&mut self, context: Handle, clock: &Clock) -> Result {
        loop {
            match self.query(context, clock) {
                Ok(()) => return Ok(()),
                Err(code::NOT_READY) => {}
                // A copy under way may be using memory that the caller is about to release.
                Err(_) if self.streams.values().any(|stream| stream.copying) => {}
                Err(fault) => return Err(fault),
            }
            self.state.wait(&PROGRESS);
        }
    }

    pub fn wait_until_idle(&mut self, context: Handle) -> Result {
        let everything = self.everything(context);
        self.wait_for(context, &everything)
    }
}

fn log(line: &str) {
    if let Some(mut file) = SETTINGS.log.as_ref() {
        let _ = file.write_all(format!("{line}\n").as_bytes());
    }
}
