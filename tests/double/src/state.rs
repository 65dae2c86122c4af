//! Everything that the driver knows, behind its one lock.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_char, c_void};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::capture::Captures;
use crate::clock::Clock;
use crate::code::Code;
use crate::handle::Handle;
use crate::memory::{Memory, Use};
use crate::ptx::Image;
use crate::settings::{Failure, SETTINGS};
use crate::work::Work;

pub type LaunchHook = unsafe extern "C" fn(data: *mut c_void, device: i32, kernel: *const c_char);

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    Mutex::new(State {
        failure: SETTINGS.failure.clone(),
        ..State::default()
    })
});

/// Signalled when work completes, a context faults or a stream is let go.
pub static PROGRESS: Condvar = Condvar::new();

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    pub contexts: BTreeMap<Handle, Context>,
    /// By device. The handle outlives the context, as the real driver's does.
    pub primaries: BTreeMap<i32, Primary>,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
    /// Events that keep time and have not completed.
    pub timing: Vec<Handle>,
    pub links: BTreeMap<Handle, Vec<u8>>,
    pub modules: BTreeMap<Handle, Module>,
    pub functions: BTreeMap<Handle, Function>,
    pub memory: Memory,
    pub captures: Captures,
    pub calls: BTreeMap<&'static str, u64>,
    pub failure: Option<Failure>,
    pub failure_injected: bool,
    pub held_devices: Vec<i32>,
    pub launch_hook: Option<(LaunchHook, usize)>,
    handles: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Loaded,
    Initialised,
    ShutDown,
}

pub struct Context {
    pub device: i32,
    pub legacy: Handle,
    pub sticky: Option<Code>,
    pub limits: BTreeMap<u32, usize>,
}

pub struct Primary {
    pub context: Handle,
    pub references: usize,
}

/// Operations are numbered from 1, and `seen <= completed <= submitted`. A destroyed stream stays
/// until the client has seen all its work complete.
#[derive(Default)]
pub struct Stream {
    pub context: Handle,
    pub non_blocking: bool,
    pub destroyed: bool,
    pub submitted: u64,
    pub completed: u64,
    /// The last operation that the client has been told is complete.
    pub seen: u64,
    /// What the next operation waits for on other streams.
    pub after: Clock,
    pub queue: VecDeque<Operation>,
    /// The memory touched by recent operations beyond `seen`.
    pub uses: VecDeque<(u64, Use)>,
    /// While the stream is held, how many more operations may start.
    pub permits: Option<u64>,
    pub copying: bool,
    /// Wakes the stream's thread, once it has one.
    pub wake: Option<Arc<Condvar>>,
}

pub struct Operation {
    pub after: Clock,
    pub work: Work,
}

pub struct Event {
    pub context: Handle,
    pub keeps_time: bool,
    pub after: Clock,
    pub time: Option<Instant>,
}

pub struct Module {
    pub context: Handle,
    pub image: Arc<Image>,
    pub globals: BTreeMap<String, usize>,
}

#[derive(Clone)]
pub struct Function {
    pub module: Handle,
    pub name: Arc<CString>,
    pub parameter_sizes: Vec<usize>,
    pub has_soft_stacks: bool,
    pub host_code: Option<usize>,
}

impl State {
    pub fn new_handle(&mut self) -> Handle {
        self.handles += 1;
        0x1000 + self.handles * 16
    }

    pub fn create_context(&mut self, handle: Handle, device: i32) {
        let legacy = self.new_handle();
        self.streams.insert(
            legacy,
            Stream {
                context: handle,
                ..Stream::default()
            },
        );
        let context = Context {
            device,
            legacy,
            sticky: None,
            limits: BTreeMap::new(),
        };
        self.contexts.insert(handle, context);
    }

    pub fn sticky(&self, context: Handle) -> Option<Code> {
        self.contexts.get(&context)?.sticky
    }

    /// Breaks a context for good. Its streams discard the work that they have not started.
    pub fn fault(&mut self, context: Handle, code: Code) {
        if let Some(context) = self.contexts.get_mut(&context) {
            context.sticky.get_or_insert(code);
        }
        PROGRESS.notify_all();
    }
}

/// The lock on the state, which can be given up for a while.
pub struct Locked(Option<MutexGuard<'static, State>>);

impl Locked {
    pub fn new() -> Self {
        Self(Some(STATE.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn wait(&mut self, signal: &Condvar) {
        let wait = |guard| signal.wait(guard).unwrap_or_else(PoisonError::into_inner);
        self.0 = self.0.take().map(wait);
    }

    pub fn unlocked<T>(&mut self, action: impl FnOnce() -> T) -> T {
        self.0 = None;
        let result = action();
        *self = Self::new();
        result
    }
}

impl Deref for Locked {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("the lock is held between waits")
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("the lock is held between waits")
    }
}
