//! Allocation on an NVIDIA GPU, by offmap and by cudarc itself, which uses `cuMemAllocAsync`.
//!
//!     cargo bench --features cudarc --bench cudarc
//!
//! cudarc orders its streams with two events for each allocation. That can be turned off with an
//! `unsafe` call, so both ways are measured.

use std::error::Error;
use std::time::Instant;

use cudarc::driver::{CudaContext, CudaStream};
use offmap::backend::cuda::CudarcDevice;
use offmap::{Buffer, Config};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const SIZES: [(&str, usize); 3] = [("256 B", 256), ("1 MiB", 1 << 20), ("64 MiB", 64 << 20)];
const STEPS: u32 = 200;

/// Microseconds for a step: the median of five rounds, after one that warms up.
fn measure(stream: &CudaStream, step: impl Fn() -> Outcome) -> Outcome<f64> {
    let mut rounds = Vec::new();
    for _ in 0..6 {
        let started = Instant::now();
        (0..STEPS).try_for_each(|_| step())?;
        stream.synchronize()?;
        rounds.push(started.elapsed().as_secs_f64() * 1e6 / f64::from(STEPS));
    }
    rounds[1..].sort_by(f64::total_cmp);
    Ok(rounds[3])
}

fn main() -> Outcome {
    let context = CudaContext::new(0)?;
    let device = CudarcDevice::new(&context, Config::from_env()?)?;
    let ours = device.adopt(context.new_stream()?)?;
    let theirs = context.new_stream()?;

    println!("{}", context.name()?);
    println!("| Step | cudarc | cudarc with no event tracking | offmap |\n|---|---|---|---|");
    for (what, uses) in [
        ("allocate, drop", false),
        ("allocate, zero, drop, wait", true),
    ] {
        for (size, bytes) in SIZES {
            let by_cudarc = || match uses {
                // SAFETY: nothing reads the memory.
                false => Ok(unsafe { theirs.alloc::<u8>(bytes) }.map(drop)?),
                true => {
                    drop(theirs.alloc_zeros::<u8>(bytes)?);
                    Ok(theirs.synchronize()?)
                }
            };
            let by_offmap = || match uses {
                false => Ok(Buffer::<u8>::new(&ours, bytes).map(drop)?),
                true => {
                    drop(Buffer::<u8>::zeroed(&ours, bytes)?);
                    Ok(ours.synchronize()?)
                }
            };
            let tracked = measure(&theirs, by_cudarc)?;
            // SAFETY: each allocation is used on one stream, and none exists across these calls.
            let untracked = unsafe {
                context.disable_event_tracking();
                let time = measure(&theirs, by_cudarc);
                context.enable_event_tracking();
                time?
            };
            let pooled = measure(ours.as_cudarc(), by_offmap)?;
            println!("| {size}: {what} | {tracked:.2} µs | {untracked:.2} µs | {pooled:.2} µs |");
        }
    }
    Ok(())
}
