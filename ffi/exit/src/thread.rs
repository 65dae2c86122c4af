//! What Linux says about the threads of this process.

/// The kernel's number for the calling thread.
pub fn id() -> i32 {
    // SAFETY: the call has no preconditions. glibc has no wrapper for it before 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

pub fn is_main() -> bool {
    id() as u32 == std::process::id()
}

pub fn exists(thread: i32) -> bool {
    // SAFETY: signal 0 is never delivered.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) == 0 }
}

/// Whether the thread is using a CPU, or waiting for one or for a disk.
pub fn is_runnable(thread: i32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/self/task/{thread}/stat"));
    let stat = stat.unwrap_or_default();
    let state = stat.rsplit_once(") ").map(|(_, fields)| fields);
    state.is_some_and(|state| state.starts_with(['R', 'D']))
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
