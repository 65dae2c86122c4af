//! A cudarc program that overlaps uploads, kernels and downloads, with no wait and no event of its own.
//!
//!     cargo run --release --features cudarc --example cudarc_overlap [ELEMENTS]
//!
//! Each batch gets new buffers and drops them at once. offmap orders the three streams by the
//! buffers that they share, and reuses the memory when the device has finished with it.

use std::error::Error;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaFunction, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use offmap::backend::cuda::{CudarcDevice, CudarcStream};
use offmap::{Buffer, Config, FiniPolicy, PinnedBuffer};

const BATCHES: u32 = 16;
/// Kernels for each batch, so that computing takes about as long as copying.
const STEPS: u32 = 24;

/// A batch's input and output.
type Batch = (PinnedBuffer<u32>, PinnedBuffer<u32>);

/// Sets each output to `STEPS` times its input, and returns how long that took.
fn process(
    [upload, compute, download]: [&CudarcStream; 3],
    axpy: &CudaFunction,
    batches: &mut [Batch],
) -> Result<Duration, Box<dyn Error>> {
    for (_, output) in batches.iter_mut() {
        output.as_mut_slice()?.fill(0);
    }
    let started = Instant::now();
    for (input, output) in batches.iter_mut() {
        let mut x = Buffer::new(upload, input.len())?;
        let mut y = Buffer::zeroed(compute, input.len())?;
        input.upload_to(upload, &mut x)?;

        let len = u32::try_from(input.len())?;
        let mut operation = compute.begin()?;
        let (from, to) = (operation.input(&x)?, operation.output(&mut y)?);
        for _ in 0..STEPS {
            let mut launch = compute.launch_builder(axpy);
            launch.arg(&1_u32).arg(&from).arg(&to).arg(&len);
            // SAFETY: these are the kernel's parameters, and both buffers have `len` elements.
            unsafe { launch.launch(LaunchConfig::for_num_elems(len)) }?;
        }
        operation.finish();

        output.download_from(download, &y)?;
    }
    download.synchronize()?;
    let took = started.elapsed();

    for (input, output) in batches.iter() {
        let expected = input.as_slice()?.iter().map(|x| x.wrapping_mul(STEPS));
        assert!(output.as_slice()?.iter().copied().eq(expected));
    }
    Ok(took)
}

fn main() -> Result<(), Box<dyn Error>> {
    let elements = std::env::args().nth(1);
    let len: u32 = elements.map_or(Ok(4 << 20), |text| text.parse())?;

    let context = CudaContext::new(0)?;
    let module = context.load_module(Ptx::from_src(include_str!("axpy.ptx")))?;
    let axpy = module.load_function("axpy")?;
    let device = CudarcDevice::new(&context, Config::from_env()?)?;
    let first = device.adopt(context.new_stream()?)?;
    let second = device.adopt(context.new_stream()?)?;
    let third = device.adopt(context.new_stream()?)?;

    let mut batches = Vec::new();
    for batch in 0..BATCHES {
        let values: Vec<u32> = (0..len).map(|i| i ^ batch).collect();
        let input = PinnedBuffer::from_slice(&device, &values)?;
        batches.push((input, PinnedBuffer::zeroed(&device, values.len())?));
    }

    // The first round of each warms the pool.
    let mut time = |streams| {
        process(streams, &axpy, &mut batches)?;
        process(streams, &axpy, &mut batches)
    };
    let in_turn = time([&first; 3])?;
    let overlapped = time([&first, &second, &third])?;
    let gain = in_turn.div_duration_f64(overlapped);
    println!("one stream: {in_turn:.1?}; three streams: {overlapped:.1?}, {gain:.2} times as fast");

    drop(batches);
    let report = device.fini(FiniPolicy::default());
    assert_eq!((report.abandoned, report.never_freed), (0, 0));
    Ok(())
}
