//! Runs a program as a child, so that signals and status behave as if it had been run directly.

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::group_probe::GroupProbe;
use crate::signals::{self, Received};

/// What SIGPIPE did when this process started. Rust changes that before `main`, and again for a child.
static INHERITED_SIGPIPE: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        // SAFETY: `sigaction` is plain data, and with no new action the call only reads.
        let action = unsafe {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(libc::SIGPIPE, null(), &mut action);
            action
        };
        INHERITED_SIGPIPE.store(action.sa_sigaction, Ordering::Relaxed);
    }
    note_sigpipe
};

/// Lets the program ignore SIGPIPE if it would have when run directly.
pub fn keep_sigpipe(command: &mut Command) {
    let inherited = INHERITED_SIGPIPE.load(Ordering::Relaxed);
    // SAFETY: the closure makes one async-signal-safe call.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGPIPE, inherited);
            Ok(())
        })
    };
}

/// Runs `command` to its end, and returns its process id and status.
///
/// The signals stay blocked afterwards, so a late one cannot cut the report short.
pub fn run(mut command: Command) -> io::Result<(u32, ExitStatus)> {
    let awaited = signals::set(signals::passed_on().chain([libc::SIGCHLD]));
    let mut mask = signals::set([]);
    // SAFETY: the pointers are valid, and this process has no handler for SIGCHLD.
    let on_child = unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut mask);
        // If it were ignored, the kernel would discard the child's status.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL)
    };
    let probe = GroupProbe::start(&command)?;
    let forget_earlier_signals = probe.forget_earlier_signals()?;
    let parent = std::process::id() as libc::pid_t;
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, so the kernel does it.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid() != parent {
                libc::raise(libc::SIGKILL);
            }
            // What was sent to the group before this process joined it must still be passed on.
            forget_earlier_signals();
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
            Ok(())
        });
    }
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((child.id(), status));
        }
        let received = signals::take(&awaited, None);
        if let Some(received) = received.filter(|received| received.signal != libc::SIGCHLD) {
            deliver_once(received, child.id() as libc::pid_t, &probe);
        }
    }
}

/// Passes a signal on to `child`, which has not been reaped, unless it has that signal already.
fn deliver_once(received: Received, child: libc::pid_t, probe: &GroupProbe) {
    // SAFETY: neither call has preconditions.
    let is_in_our_group = unsafe { libc::getpgid(child) == libc::getpgrp() };
    if probe.has(received) && is_in_our_group {
        // The kernel merges standard signals that come close together, as when `timeout` signals its
        // child and then the group. The probe may have had as one what this process has as two.
        let same = signals::set([received.signal]);
        while received.signal < libc::SIGRTMIN()
            && let Some(again) = signals::take(&same, Some(Duration::ZERO))
        {
            if !probe.has(again) && again != received {
                send(again, child);
            }
        }
    } else {
        send(received, child);
    }
}

fn send(received: Received, child: libc::pid_t) {
    // A write to a probe that was killed gives this process a SIGPIPE from itself.
    if ![child, std::process::id() as libc::pid_t].contains(&received.sender) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(child, received.signal) };
    }
}

/// The code to exit with. If a signal ended the child, this process dies of it instead.
pub fn pass_on(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else {
        return status.code().unwrap_or(1) as u8;
    };
    // SAFETY: the pointers are valid, and nothing here depends on the signal's handler.
    unsafe {
        // A core of ours would replace the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &signals::set([signal]), null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot signal itself.
    128 + signal as u8
}
