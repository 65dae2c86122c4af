//! What Linux says about the threads of this process.
//!
//! Nothing here allocates memory, because an exit from a signal handler may hold the allocator's lock.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::RawDir;

/// The kernel's number for the calling thread.
pub fn id() -> i32 {
    // SAFETY: the call has no preconditions. glibc has no wrapper for it before 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

pub fn is_main() -> bool {
    id() as u32 == std::process::id()
}

/// Sends a signal to one thread, and returns whether that thread exists.
pub fn signal(thread: i32, signal: i32) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) == 0 }
}

pub fn exists(thread: i32) -> bool {
    signal(thread, 0)
}

/// Whether every thread of the process passes the test, which sees them in turn until one fails. It is
/// false if there is no /proc.
pub fn all(mut test: impl FnMut(i32) -> bool) -> bool {
    let Ok(folder) = File::open("/proc/self/task") else {
        return false;
    };
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { return false };
        let number = entry
            .file_name()
            .to_str()
            .ok()
            .and_then(|it| it.parse().ok());
        if !number.is_none_or(&mut test) {
            return false;
        }
    }
    true
}

/// Parses the start of one of the thread's files in /proc.
fn read<T>(thread: i32, file: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let (mut path, mut text) = ([0; 64], [0; 256]);
    write!(&mut path[..], "/proc/self/task/{thread}/{file}").ok()?;
    let path = OsStr::from_bytes(path.split(|byte| *byte == 0).next()?);
    let length = File::open(path).ok()?.read(&mut text).ok()?;
    parse(text[..length].utf8_chunks().next()?.valid())
}

fn state(thread: i32) -> Option<char> {
    read(thread, "stat", |text| {
        text.rsplit_once(") ")?.1.chars().next()
    })
}

/// Whether the thread is using a CPU, or waiting for one or for a disk.
pub fn is_runnable(thread: i32) -> bool {
    matches!(state(thread), Some('R' | 'D'))
}

/// Whether the thread has ended. The main thread stays listed after that, as a zombie.
pub fn has_ended(thread: i32) -> bool {
    !exists(thread) || matches!(state(thread), Some('Z' | 'X'))
}

/// The program's threads inherit the main thread's name, which could be anything, so it never matches.
fn name_is(thread: i32, matches: impl FnOnce(&str) -> bool) -> bool {
    let is_inherited = |name: &str| read(std::process::id() as i32, "comm", |it| Some(it == name));
    let test = |name: &str| Some(matches(name) && is_inherited(name) != Some(true));
    read(thread, "comm", test) == Some(true)
}

pub fn is_named(thread: i32, wanted: &CStr) -> bool {
    name_is(thread, |name| {
        name.trim_end().as_bytes() == wanted.to_bytes()
    })
}

/// Whether offmap started the thread, to judge by its name.
pub fn is_ours(thread: i32) -> bool {
    name_is(thread, |name| name.starts_with("offmap-"))
}

/// Whether the CUDA driver started the thread, to judge by its name: `cuda-EvtHandlr` or `cuda`
/// followed by a number.
pub fn is_the_drivers(thread: i32) -> bool {
    name_is(thread, |name| {
        name.starts_with("cuda-EvtHandlr") || name.starts_with("cuda0")
    })
}

/// What a thread sleeps on. Locks, condition variables, semaphores and barriers are all futexes.
#[derive(Clone, Copy, PartialEq)]
pub struct Futex {
    pub address: usize,
    /// Whether it has the value of a contended lock: -1 in libgomp, and 2 in glibc and in Rust.
    pub is_lock: bool,
}

/// The futex that the thread waits on, if no other process can wake it, and the address of the wait's
/// timeout or 0.
fn waits_on(thread: i32) -> Option<(Futex, usize)> {
    read(thread, "syscall", |text| {
        let mut fields = text.split(' ');
        let is_futex = fields.next()?.parse() == Ok(libc::SYS_futex);
        let mut argument = || usize::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let [address, operation, value, timeout] =
            [argument()?, argument()?, argument()?, argument()?];
        // Another process can wake a futex that is not private. The one in `pthread_join` is not
        // private either, and is recognised by holding the number of a thread.
        let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
        let is_local = is_futex && (is_private || exists(value as i32));
        let is_lock = is_private && matches!(value as i32, -1 | 2);
        is_local.then_some((Futex { address, is_lock }, timeout))
    })
}

/// The futex that the thread waits on, if only another thread of this process can end that wait.
pub fn blocked_on(thread: i32) -> Option<Futex> {
    waits_on(thread).and_then(|(futex, timeout)| (timeout == 0).then_some(futex))
}

/// Whether this is a thread of offmap's that has no work. Such a thread sleeps for a day at a time,
/// so that it does not look as if it waited for a lock.
pub fn is_idle_helper(thread: i32) -> bool {
    const HOUR: libc::time_t = 60 * 60;
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    // Rust gives a futex the time on that clock at which to wake, with the seconds first.
    let wakes_at = waits_on(thread).and_then(|(_, timeout)| read_bytes(timeout));
    is_ours(thread)
        && wakes_at.is_some_and(|at| libc::time_t::from_ne_bytes(at) > now.tv_sec + HOUR)
}

/// Reads what another thread waits on. The kernel does it, since the memory may have been unmapped.
pub fn read_bytes<const N: usize>(address: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let range = |iov_base| libc::iovec {
        iov_base,
        iov_len: N,
    };
    let (from, to) = (range(address as *mut _), range(bytes.as_mut_ptr().cast()));
    // SAFETY: the kernel writes at most the length of `bytes`, and checks the other range.
    let length = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
    (length == N as isize).then_some(bytes)
}

/// Ends the calling thread without unwinding and without running a destructor. It can be joined.
pub fn stop() -> ! {
    // SAFETY: neither call touches memory. The main thread only sleeps, because /proc/self stops
    // describing the process once that thread has ended.
    unsafe {
        if !is_main() {
            libc::syscall(libc::SYS_exit, 0);
        }
        loop {
            libc::pause();
        }
    }
}
