//! Which thread is exiting, and how far the exit has got.
//!
//! Several threads may call `exit` at once, and only one may finish it. A thread becomes the exiting
//! thread when it reaches our handler, or a little earlier by a *claim* if it is about to call `exit`
//! for the plugin. From glibc 2.41 on, `exit` has a lock that the first thread keeps, so a thread
//! that is already inside `exit` must overrule a claim.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::thread;

/// A claim is withdrawn if its thread does not reach our handler within this time.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(500);
/// How long an exit may take to get from another library's handler or destructor to our handler.
const EXIT_SHOWS_WITHIN: Duration = Duration::from_millis(500);

/// The exiting thread, or 0.
static EXITING: AtomicI32 = AtomicI32::new(0);
/// The first thread to be seen inside `exit`, or 0.
static FIRST_IN_EXIT: AtomicI32 = AtomicI32::new(0);
/// How long the drain may take, if there is a limit.
pub static TIMEOUT: OnceLock<Option<Duration>> = OnceLock::new();
/// When the drain must end. It is not set until the drain starts, and never if there is no limit.
pub static DEADLINE: Moment = Moment::unset();
/// When the drain ended.
pub static DRAINED: Moment = Moment::unset();
/// When the exiting thread entered a call that must end soon after the deadline, while it is in one.
pub static BOUNDED_CALL: Moment = Moment::unset();
/// libgomp has begun to finalise the devices, so no thread can use them again.
pub static FINALISING: AtomicBool = AtomicBool::new(false);
/// A lock of libgomp's may be held by a thread or a call that will never release it.
pub static LOCK_MAY_BE_LOST: AtomicBool = AtomicBool::new(false);
/// `exit` was called from inside the plugin, so the same goes for the plugin's and the driver's locks.
pub static EXIT_INTERRUPTED_PLUGIN: AtomicBool = AtomicBool::new(false);
/// No plugin that shares this copy of the crate has a device.
pub static IS_UNUSED: AtomicBool = AtomicBool::new(false);
pub static FORKED: AtomicBool = AtomicBool::new(false);
pub static MUST_FAIL: AtomicBool = AtomicBool::new(false);

pub static WAKEUP: Wakeup = Wakeup(AtomicI32::new(0));

/// Wakes the watchdog. It uses no lock, so it works in a signal handler and in a forked child.
pub struct Wakeup(AtomicI32);

impl Wakeup {
    fn futex(&self, operation: i32, value: i32) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the kernel only reads the word, and the timeout is null.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, 0_usize) };
    }

    pub fn notify(&self) {
        self.0.store(1, SeqCst);
        self.futex(libc::FUTEX_WAKE, 1);
    }

    /// Returns once `notify` has been called since the last return, and perhaps sooner.
    pub fn wait(&self) {
        self.futex(libc::FUTEX_WAIT, 0);
        self.0.store(0, SeqCst);
    }
}

/// A point in time that threads share without a lock, or none.
pub struct Moment(AtomicU64);

impl Moment {
    const fn unset() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The time since the machine started.
    fn now() -> Duration {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the call writes one `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    pub fn set_after(&self, delay: Duration) {
        let micros = Self::now().saturating_add(delay).as_micros();
        self.0.store(micros.try_into().unwrap_or(u64::MAX), SeqCst);
    }

    pub fn set_now(&self) {
        self.set_after(Duration::ZERO);
    }

    pub fn clear(&self) {
        self.0.store(0, SeqCst);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst) != 0
    }

    /// Whether it is set, and lies at least this far in the past.
    pub fn passed_by(&self, time: Duration) -> bool {
        let moment = Duration::from_micros(self.0.load(SeqCst));
        !moment.is_zero() && moment + time <= Self::now()
    }
}

/// Whether this is a child that was forked after a device had started. It has none of the device's
/// threads, and its copy of the plugin's locks may be held for ever.
pub fn is_forked() -> bool {
    FORKED.load(SeqCst)
}

/// Whether some thread is exiting.
pub fn has_begun() -> bool {
    EXITING.load(SeqCst) != 0
}

/// Gives an exit that has not reached our handler a moment to do so. It is for a thread that has met
/// a failure which such an exit would explain.
pub fn wait_for_unseen_exit() {
    let started = Instant::now();
    while !has_begun() && started.elapsed() < EXIT_SHOWS_WITHIN {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether the drain at exit is over, with or without work left.
pub fn has_drained() -> bool {
    DRAINED.is_set()
}

/// Whether a thread other than the calling one is exiting.
pub fn other_thread_is_exiting() -> bool {
    let exiting = EXITING.load(SeqCst);
    exiting != 0 && exiting != thread::id() && !is_forked()
}

pub fn start_deadline() {
    if let Some(Some(timeout)) = TIMEOUT.get() {
        DEADLINE.set_after(*timeout);
    }
}

/// Records that the program has waited for work that failed, so that a status of 0 becomes 1.
pub fn must_fail() {
    MUST_FAIL.store(true, SeqCst);
}

/// Makes this the exiting thread ahead of its call to `exit`, unless another was first.
pub fn claim() {
    let _ = EXITING.compare_exchange(0, thread::id(), SeqCst, SeqCst);
}

/// A forked child is not exiting, even if its parent was.
pub fn forget_parents_exit() {
    EXITING.store(0, SeqCst);
    FIRST_IN_EXIT.store(0, SeqCst);
    MUST_FAIL.store(false, SeqCst);
    BOUNDED_CALL.clear();
}

/// Records that this thread is inside `exit`. The first such thread is the exiting one.
pub fn note_inside_exit() {
    let me = thread::id();
    let first = FIRST_IN_EXIT.compare_exchange(0, me, SeqCst, SeqCst);
    EXITING.store(first.err().unwrap_or(me), SeqCst);
}

/// Waits for another thread that has claimed the exit to reach our handler, and withdraws its claim
/// if it does not. The calling thread may be the one that keeps it out of `exit`, by running an exit
/// handler of the program's.
pub fn exiting_thread_reached_handler() -> bool {
    let (claimant, started) = (EXITING.load(SeqCst), Instant::now());
    while FIRST_IN_EXIT.load(SeqCst) == 0 {
        if started.elapsed() > CLAIM_TIMEOUT {
            let _ = EXITING.compare_exchange(claimant, 0, SeqCst, SeqCst);
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    // If the claimant arrived just as its claim was withdrawn, this restores it.
    let first = FIRST_IN_EXIT.load(SeqCst);
    if first != 0 {
        EXITING.store(first, SeqCst);
    }
    first != 0 && first != thread::id()
}
