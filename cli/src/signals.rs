//! Sets of signals, and taking signals that are blocked.

use std::mem::zeroed;
use std::time::Duration;

use libc::{c_int, pid_t, sigset_t};

/// The command's own signals. Ctrl-Z and `fg` stop and continue the whole group by themselves.
const KEPT: [c_int; 7] = [
    libc::SIGKILL,
    libc::SIGCHLD,
    libc::SIGSTOP,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCONT,
];

/// Every other signal, since a batch system sends whichever the job asks for.
pub fn passed_on() -> impl Iterator<Item = c_int> {
    let all = (1..=libc::SIGSYS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|signal| !KEPT.contains(signal))
}

pub fn set(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: `sigset_t` is plain data, and each call gets a valid pointer to it.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// A signal that has arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Received {
    pub signal: c_int,
    /// The process that sent it, or 0 for the kernel.
    pub sender: pid_t,
}

/// Takes one of the blocked signals in `set`, waiting for at most `limit`.
pub fn take(set: &sigset_t, limit: Option<Duration>) -> Option<Received> {
    let limit = limit.map(|limit| libc::timespec {
        tv_sec: limit.as_secs() as _,
        tv_nsec: limit.subsec_nanos().into(),
    });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `siginfo_t` is plain data, the pointers are valid, and a null limit means none.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let signal = libc::sigtimedwait(set, &mut info, limit);
        let sender = info.si_pid();
        (signal > 0).then_some(Received { signal, sender })
    }
}
