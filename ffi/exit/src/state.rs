//! Which thread is exiting, and how far the exit has got.
//!
//! Several threads may call `exit` at once, and only one may finish it. A thread becomes the exiting
//! thread when it reaches our handler, or a little earlier by a *claim* if it is about to call `exit`
//! for the plugin. From glibc 2.41 on, `exit` has a lock that the first thread keeps, so a thread
//! that is already inside `exit` must overrule a claim.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::thread;

/// A claim is withdrawn if its thread does not reach our handler within this time.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(500);

/// The exiting thread, or 0.
static EXITING: AtomicI32 = AtomicI32::new(0);
/// The first thread to be seen inside `exit`, or 0.
static FIRST_IN_EXIT: AtomicI32 = AtomicI32::new(0);
pub static DRAINED: AtomicBool = AtomicBool::new(false);
pub static FORKED: AtomicBool = AtomicBool::new(false);
pub static MUST_FAIL: AtomicBool = AtomicBool::new(false);

/// Whether this is a child that was forked after a device had started. It has none of the device's
/// threads, and its copy of the plugin's locks may be held for ever.
pub fn is_forked() -> bool {
    FORKED.load(SeqCst)
}

/// Whether some thread is exiting.
pub fn has_begun() -> bool {
    EXITING.load(SeqCst) != 0
}

/// Whether the drain at exit is over, with or without work left.
pub fn has_drained() -> bool {
    DRAINED.load(SeqCst)
}

/// Whether a thread other than the calling one is exiting.
pub fn other_thread_is_exiting() -> bool {
    let exiting = EXITING.load(SeqCst);
    exiting != 0 && exiting != thread::id() && !is_forked()
}

/// Records that the program has waited for work that failed, so that a status of 0 becomes 1.
pub fn must_fail() {
    MUST_FAIL.store(true, SeqCst);
}

/// Makes this the exiting thread ahead of its call to `exit`, unless another was first.
pub fn claim() {
    let _ = EXITING.compare_exchange(0, thread::id(), SeqCst, SeqCst);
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
