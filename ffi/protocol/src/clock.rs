//! The clock of reports and traces.

/// Nanoseconds of `CLOCK_MONOTONIC`, which a machine's processes share.
pub fn now_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// When the calling process started, on the clock of [`now_ns`], to within the kernel's tick.
pub fn process_start_ns() -> Option<u64> {
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // `starttime` is the 20th field after the name. Some sandboxes leave it at 0.
    let ticks = stat.rsplit_once(") ")?.1.split(' ').nth(19)?;
    let ticks: std::num::NonZeroU64 = ticks.parse().ok()?;
    // SAFETY: the call has no preconditions.
    let ns_per_tick = 1_000_000_000 / unsafe { libc::sysconf(libc::_SC_CLK_TCK) }.max(1) as u64;
    // The count is rounded down, so the next tick is the latest that the start can have been.
    let age = read(libc::CLOCK_BOOTTIME).saturating_sub((ticks.get() + 1) * ns_per_tick);
    now_ns().checked_sub(age)
}

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
