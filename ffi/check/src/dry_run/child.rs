//! The process in which a dry run happens, and its signal handler.
//!
//! The child is a copy of the program with one thread. It must leave no trace, so it runs no fork or
//! exit handler, has no open files, and sends no SIGCHLD. Another thread may have held a lock
//! of libc's when the copy was made. A kernel that needs that lock stalls until the time limit.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::cpu::Interrupted;
use super::log::{Entry, Log};
use super::pages::{Page, Pages};

/// A dry run is cut short after this much processor time, so that what it finds does not depend on
/// the machine's load. What it has seen until then still counts.
const CPU_SECONDS: u32 = 2;
/// The limit for one that is blocked.
const WALL_SECONDS: u32 = 20;

/// What a dry run does with the kernel's accesses. The methods run in a signal handler of the
/// child, one thread at a time.
pub trait Watcher {
    /// An access to `address` has faulted, and is tried again when this returns. If the answer is
    /// true, the instruction runs alone and then `stepped` is called.
    fn touch(&self, page: Page, address: u64) -> bool;

    fn stepped(&self) {}

    /// The kernel has ended or is cut short, and all the pages are readable.
    fn finish(&self) {}
}

struct Child<'a> {
    pages: &'a Pages,
    log: &'a Log,
    watcher: &'a dyn Watcher,
    /// The thread that is in the watcher or is taking a step, or 0.
    owner: AtomicUsize,
}

/// This is set only in the child.
static CHILD: AtomicPtr<Child<'static>> = AtomicPtr::new(std::ptr::null_mut());

pub fn this_thread() -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Runs `kernel` in a child in which `pages` are protected, and waits for the child to end.
///
/// # Safety
///
/// The pages are mapped, and hold nothing that the watcher or this module uses.
pub unsafe fn run(
    pages: &Pages,
    log: &Log,
    watcher: &dyn Watcher,
    kernel: &dyn Fn(),
) -> io::Result<()> {
    let owner = AtomicUsize::new(0);
    let child = Child {
        pages,
        log,
        watcher,
        owner,
    };
    // With no signal among the flags, the program's own `wait` never sees the child.
    let (flags, none) = (libc::CLONE_UNTRACED as usize, 0_usize);
    // SAFETY: without CLONE_VM this is a fork, and the child never returns from `enter`.
    let pid = match unsafe { libc::syscall(libc::SYS_clone, flags, none, none, none, none) } {
        -1 => return Err(io::Error::last_os_error()),
        0 => child.enter(kernel),
        pid => pid as libc::pid_t,
    };
    // SAFETY: the status may be null.
    while unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::__WCLONE) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    Ok(())
}

impl Child<'_> {
    fn enter(&self, kernel: &dyn Fn()) -> ! {
        use libc::{SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, SIGXCPU};
        extern "C" fn on_exit() {
            current().finish()
        }
        CHILD.store(std::ptr::from_ref(self).cast_mut().cast(), Release);
        // The first limit sends SIGXCPU, and the second kills.
        let cpu_limits = libc::rlimit {
            rlim_cur: CPU_SECONDS.into(),
            rlim_max: (3 * CPU_SECONDS).into(),
        };
        // SAFETY: these calls change only this process. All zeroes is a valid `sigaction`, and the
        // handler has the type that its flags imply.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
            libc::setrlimit(libc::RLIMIT_CPU, &cpu_limits);
            // Linux before 5.9 lacks this call.
            if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) != 0 {
                (0..1024).for_each(|file| _ = libc::close(file));
            }
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigfillset(&mut action.sa_mask);
            let mut blocked = action.sa_mask;
            for signal in [
                SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, SIGXCPU,
            ] {
                libc::sigaction(signal, &action, std::ptr::null_mut());
                libc::sigdelset(&mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
            libc::alarm(WALL_SECONDS);
            // A kernel may call `exit`. The newest handler runs first, so the program's never do.
            libc::atexit(on_exit);
        }
        self.pages.allow_all(libc::PROT_NONE);
        kernel();
        self.finish()
    }

    /// An OpenMP region may start threads. The owner may take the lock again.
    fn lock(&self) {
        let me = this_thread();
        let is_held = || self.owner.compare_exchange(0, me, Acquire, Acquire);
        while is_held().is_err_and(|owner| owner != me) {
            std::thread::yield_now();
        }
    }

    fn finish(&self) -> ! {
        self.lock();
        self.pages.allow_all(libc::PROT_READ | libc::PROT_WRITE);
        self.watcher.finish();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    }
}

fn current() -> &'static Child<'static> {
    // SAFETY: `enter` sets the pointer before it installs the callers of this, and never returns.
    unsafe { &*CHILD.load(Acquire) }
}

extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    let child = current();
    // SAFETY: these are the handler's own arguments. The address is used only for a fault.
    let (mut code, address) = unsafe { (Interrupted::new(context), info.si_addr() as u64) };
    let was_stepping = child.owner.load(Acquire) == this_thread();
    child.lock();
    let is_stepping = match (signal, child.pages.holding(address)) {
        (libc::SIGSEGV, Some(page)) => child.watcher.touch(page, address) || was_stepping,
        (libc::SIGTRAP, _) if was_stepping => {
            child.watcher.stepped();
            false
        }
        (libc::SIGSEGV, None) if info.si_code != libc::SI_KERNEL => {
            child.log.add(Entry::Crash, address, code.instruction());
            child.finish()
        }
        _ => child.finish(),
    };
    code.set_stepping(is_stepping);
    if !is_stepping {
        child.owner.store(0, Release);
    }
}
