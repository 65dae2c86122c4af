//! Lets an exit go on without the handler that it is stuck in.
//!
//! The watchdog sends the exiting thread a signal, whose handler calls `exit` again with the same
//! status. glibc removes each exit handler from its list before running it, so the second `exit`
//! runs the remaining ones and flushes the output. No other thread could do this, because from glibc
//! 2.41 on `exit` locks other threads out.
//!
//! The destructors of all ELF objects are one exit handler, so those after a stuck one are skipped
//! with it. Fortran's output, which such a destructor would flush, is flushed here.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::stack::{Library, Stack};
use crate::{callers, glibc, state, thread};

/// It is ignored by default, so unblocking it harms no program.
const SIGNAL: c_int = libc::SIGURG;
/// A sleeping thread that has not handled the signal by now never will.
const ANSWER_WITHIN: Duration = Duration::from_millis(300);

/// Why the watchdog sends the signal.
#[derive(Clone, Copy)]
pub enum Reason {
    /// The thread is blocked, and only its stack can tell whether it is stuck. The signal does no
    /// harm if it is not, because a wait on a futex resumes after it.
    Unknown,
    InLibgomp,
    InPluginOrDriver,
    OnStoppedThread,
}

/// What the watchdog has seen of the exiting thread's wait.
#[derive(Clone, Copy)]
pub struct Wait {
    /// It waits for a lock, or for a thread that does.
    pub is_for_lock: bool,
    /// Every thread that could wake it is blocked too.
    pub is_deadlock: bool,
    /// The only sign is that a helper thread waits for a lock, which a call in progress could hold.
    pub helper_needs_lock: bool,
}

/// The line for each [`Reason`].
const LINES: [&str; 4] = [
    "offmap: exit is stuck on a lock that will never be released; skipping what waits for it\n",
    "offmap: exit is stuck on a lock that libgomp will never release; skipping what waits for it\n",
    "offmap: exit is stuck in the device's driver or plugin; skipping the device's shutdown\n",
    "offmap: an exit handler waits for a thread that was ended at a launch; skipping that handler. \
     Join such threads before exit\n",
];
const NO_REQUEST: u8 = u8::MAX;

/// The reason of the signal that is on its way.
static REQUEST: AtomicU8 = AtomicU8::new(NO_REQUEST);
/// The [`Wait`] for which that signal was sent.
static WAITS_FOR_LOCK: AtomicBool = AtomicBool::new(false);
static IS_DEADLOCK: AtomicBool = AtomicBool::new(false);
static HELPER_NEEDS_LOCK: AtomicBool = AtomicBool::new(false);
static STATUS: AtomicI32 = AtomicI32::new(0);
static SKIPS: AtomicUsize = AtomicUsize::new(0);
/// The program's frames and its nesting of parallel regions, outside the latest call of `exit`.
static PROGRAM_FRAMES: AtomicUsize = AtomicUsize::new(0);
static LEVEL: AtomicI32 = AtomicI32::new(0);

type Fini = Box<dyn FnOnce() + Send>;
static FINIS: Mutex<Vec<Fini>> = Mutex::new(Vec::new());

/// Functions of other libraries, looked up ahead of time because the loader's lock may be lost too.
struct Functions {
    omp_get_level: Option<unsafe extern "C" fn() -> c_int>,
    flush_fortran_unit: Option<unsafe extern "C" fn(unit: *const i32)>,
}
static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

pub fn find_functions() {
    let level = glibc::find(c"libgomp.so.1", c"omp_get_level");
    let flush = glibc::find(c"libgfortran.so.5", c"_gfortran_flush_i4");
    // SAFETY: the functions have these signatures.
    FUNCTIONS.get_or_init(|| unsafe {
        Functions {
            omp_get_level: level
                .map(|at| std::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> c_int>(at)),
            flush_fortran_unit: flush
                .map(|at| std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*const i32)>(at)),
        }
    });
}

fn parallel_level() -> c_int {
    // SAFETY: the function only reads a thread-local variable.
    (FUNCTIONS.get().and_then(|found| found.omp_get_level)).map_or(0, |level| unsafe { level() })
}

/// Has `fini` called at exit if libgomp is stuck and cannot finalise the plugin's devices itself.
/// It should do what `GOMP_OFFLOAD_fini_device` does, for each device that is still open.
pub fn install_fini(fini: impl FnOnce() + Send + 'static) {
    (FINIS.lock().unwrap_or_else(PoisonError::into_inner)).push(Box::new(fini));
}

/// Makes the calling thread, which has just entered `exit`, ready for the signal.
pub fn prepare(status: c_int) {
    STATUS.store(status, SeqCst);
    glibc::unblock([SIGNAL]);
}

/// Remembers where `exit` was called from.
pub fn note_caller(stack: &Stack) {
    PROGRAM_FRAMES.store(stack.program_frames, SeqCst);
    LEVEL.store(parallel_level(), SeqCst);
    callers::note_exit();
    offmap::forget_held_locks();
}

pub fn has_skipped() -> bool {
    SKIPS.load(SeqCst) > 0
}

/// Decides whether a thread that has been blocked for a while, with this stack, is stuck.
fn diagnose(stack: &Stack) -> Option<Reason> {
    // A handler that ends with a call leaves no frame, so the innermost may be the caller of `exit`.
    let library = match stack.is_directly_in_exit {
        true => Library::Program,
        false => stack.innermost?,
    };
    let (is_for_lock, is_deadlock) = (WAITS_FOR_LOCK.load(SeqCst), IS_DEADLOCK.load(SeqCst));
    // A handler of the program's also waits in these libraries for tasks, threads and kernels that
    // are working. Only a lock of the library's own counts against it.
    let may_be_librarys = stack.program_frames <= PROGRAM_FRAMES.load(SeqCst);
    match library {
        Library::Libgomp => {
            // `omp_set_lock` and `critical` jump to the function that waits, and leave no frame.
            let is_own_lock = is_for_lock && (may_be_librarys || stack.innermost_frames > 1);
            // In a handler's parallel region, another of its threads may hold the lock.
            let is_lost = is_own_lock && parallel_level() <= LEVEL.load(SeqCst);
            (is_lost || is_deadlock).then_some(Reason::InLibgomp)
        }
        Library::Driver if HELPER_NEEDS_LOCK.load(SeqCst) => None,
        Library::Plugin | Library::Driver => {
            let may_be_lost = has_skipped() || state::EXIT_INTERRUPTED_PLUGIN.load(SeqCst);
            (may_be_librarys || is_for_lock && may_be_lost).then_some(Reason::InPluginOrDriver)
        }
        Library::Loader => may_be_librarys.then_some(Reason::Unknown),
        Library::Program | Library::System => is_deadlock.then_some(Reason::Unknown),
    }
}

fn explain(reason: u8) {
    static EXPLAINED: AtomicBool = AtomicBool::new(false);
    if !EXPLAINED.swap(true, SeqCst) {
        let line = LINES[usize::from(reason)];
        // SAFETY: the line has that many bytes.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }
}

fn status() -> c_int {
    match STATUS.load(SeqCst) {
        0 if state::MUST_FAIL.load(SeqCst) => libc::EXIT_FAILURE,
        status => status,
    }
}

extern "C" fn on_signal(_: c_int) {
    let request = REQUEST.load(SeqCst);
    if request == NO_REQUEST || state::other_thread_is_exiting() {
        return;
    }
    let stack = Stack::of_this_thread();
    let reason = match request == Reason::Unknown as u8 {
        true => diagnose(&stack).map(|reason| reason as u8),
        // The call may have returned while the signal was on its way.
        false if request == Reason::InPluginOrDriver as u8 => {
            state::BOUNDED_CALL.is_set().then_some(request)
        }
        false => Some(request),
    };
    SKIPS.fetch_add(reason.is_some().into(), SeqCst);
    REQUEST.store(NO_REQUEST, SeqCst);
    let Some(reason) = reason else { return };
    explain(reason);
    note_caller(&stack);
    state::note_inside_exit();
    state::LOCK_MAY_BE_LOST.store(true, SeqCst);
    if !state::DEADLINE.is_set() {
        state::start_deadline();
    }
    if !state::has_drained() {
        state::DRAINED.set_now();
    }
    // If one of these steps gets stuck too, the watchdog skips it in turn.
    state::BOUNDED_CALL.set_now();
    if reason == Reason::InLibgomp as u8 && !state::is_forked() {
        finalise_devices();
    }
    flush_fortran();
    state::BOUNDED_CALL.clear();
    // SAFETY: glibc lets a handler call `exit`, and the interrupted call is never resumed.
    unsafe { libc::exit(status()) }
}

fn finalise_devices() {
    state::FINALISING.store(true, SeqCst);
    let finis = FINIS
        .try_lock()
        .map(|mut finis| std::mem::take(&mut *finis));
    for fini in finis.into_iter().flatten() {
        let _ = catch_unwind(AssertUnwindSafe(fini));
    }
}

fn flush_fortran() {
    static FLUSHING: AtomicBool = AtomicBool::new(false);
    if let Some(flush) = FUNCTIONS.get().and_then(|found| found.flush_fortran_unit)
        && !FLUSHING.swap(true, SeqCst)
    {
        // SAFETY: a null unit means all units, as in Fortran's `call flush()`.
        unsafe { flush(std::ptr::null()) };
        FLUSHING.store(false, SeqCst);
    }
}

/// Has the exiting thread skip its current handler, or with [`Reason::Unknown`] decide whether to.
/// Returns whether it did.
///
/// If the thread cannot even handle the signal, the process ends here. But a handler that has blocked
/// the signal may merely be slow, so with [`Reason::Unknown`] that takes `is_deadlock`.
pub fn request(exiting: i32, reason: Reason, wait: Wait, is_deadlock: impl Fn() -> bool) -> bool {
    let skips = SKIPS.load(SeqCst);
    WAITS_FOR_LOCK.store(wait.is_for_lock, SeqCst);
    IS_DEADLOCK.store(wait.is_deadlock, SeqCst);
    HELPER_NEEDS_LOCK.store(wait.helper_needs_lock, SeqCst);
    REQUEST.store(reason as u8, SeqCst);
    glibc::handle(SIGNAL, on_signal);
    thread::signal(exiting, SIGNAL);
    let mut asleep_since = Instant::now();
    while REQUEST.load(SeqCst) != NO_REQUEST {
        std::thread::sleep(Duration::from_millis(1));
        if thread::is_runnable(exiting) {
            asleep_since = Instant::now();
        } else if asleep_since.elapsed() > ANSWER_WITHIN {
            if matches!(reason, Reason::Unknown) && !is_deadlock() {
                REQUEST.store(NO_REQUEST, SeqCst);
                break;
            }
            explain(reason as u8);
            // SAFETY: this flushes the streams as the end of `exit` does, and nothing runs after it.
            unsafe {
                glibc::fcloseall();
                libc::_exit(status());
            }
        }
    }
    SKIPS.load(SeqCst) != skips
}
