//! Uses the crate as a program outside its checkout does, and finalises while a map may be active.

use std::pin::pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use offmap::{BlockState, Buffer, Device, FiniPolicy, PinnedBuffer};

/// The simplest executor there is.
fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn main() -> offmap::Result<()> {
    let device = Device::host(64 << 20)?;
    let stream = device.create_stream()?;

    let spare = Mutex::new(Some(Buffer::<u8>::new(&stream, 40 << 20)?));
    assert!(Buffer::<u8>::try_new(&stream, 40 << 20).is_err());
    device.on_out_of_memory(move |_| spare.lock().unwrap().take().is_some());
    drop(Buffer::<u8>::new(&stream, 40 << 20)?);
    device.reset_peaks();

    let mut buffer = Buffer::zeroed(&stream, 8)?;
    PinnedBuffer::from_slice(&device, b"copied")?.upload_to(&stream, buffer.slice_mut(2..)?)?;
    assert!(stream.synchronize_timeout(Duration::from_secs(60))?);
    let back = block_on(buffer.slice(2..)?.start_download(&stream)?)?;

    let snapshot = device.snapshot();
    let mut blocks = snapshot.iter().flat_map(|segment| &segment.blocks);
    assert!(blocks.any(|block| block.state == BlockState::Live(buffer.id())));
    assert_eq!(device.stats().peak_live_bytes, 256);

    buffer.upload(&stream, 0, b"unread")?;
    drop(buffer);
    assert_eq!(device.fini(FiniPolicy::default()).abandoned, 0);
    println!("{} and finalised", String::from_utf8_lossy(&back));
    Ok(())
}
