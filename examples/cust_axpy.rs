//! A cust program that launches kernels on offmap's buffers, and drops them without waiting.
//!
//!     cargo run --features cust --example cust_axpy

use std::error::Error;

use cust::launch;
use cust::module::Module;
use cust::stream::{Stream, StreamFlags};
use offmap::backend::cuda::CustDevice;
use offmap::{Buffer, Config, FiniPolicy};

const LEN: u32 = 100_000;
const ROUNDS: u32 = 50;

fn main() -> Result<(), Box<dyn Error>> {
    let context = cust::quick_init()?;
    let module = Module::from_ptx(include_str!("axpy.ptx"), &[])?;
    let axpy = module.get_function("axpy")?;

    let device = CustDevice::new(&context, Config::from_env()?)?;
    let stream = device.adopt(Stream::new(StreamFlags::DEFAULT, None)?)?;

    let mut y = Buffer::<u32>::zeroed(&stream, LEN as usize)?;
    for round in 1..=ROUNDS {
        let values: Vec<u32> = (round..round + LEN).collect();
        let x = Buffer::from_slice(&stream, &values)?;

        let mut operation = stream.begin()?;
        let (from, to) = (operation.input(&x)?, operation.output(&mut y)?);
        // SAFETY: these are the kernel's parameters, and both buffers have LEN elements.
        unsafe { launch!(axpy<<<LEN.div_ceil(256), 256, 0, stream>>>(round, from, to, LEN)) }?;
        operation.finish();
        // `values` and `x` are dropped here, with the upload and the kernel still queued.
    }
    let readback = y.start_download(&stream)?;
    drop(y);

    let rounds: u32 = (1..=ROUNDS).sum();
    let squares: u32 = (1..=ROUNDS).map(|round| round * round).sum();
    let expected = (0..LEN).map(|i| squares + rounds * i);
    assert!(readback.wait()?.into_iter().eq(expected), "wrong answer");

    let stats = device.stats();
    let report = device.fini(FiniPolicy::default());
    assert_eq!((report.abandoned, report.never_freed), (0, 0));
    println!(
        "{ROUNDS} kernels gave the right answer; buffers: {}, driver allocations: {}",
        stats.allocations, stats.driver_allocations
    );
    Ok(())
}
