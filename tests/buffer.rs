//! Typed buffers, on a host device that runs nothing until it is waited for.

#![allow(clippy::unwrap_used)]

mod support;

use std::mem::forget;
use std::time::Duration;

use offmap::backend::host::Host;
use offmap::{Buffer, Config, Device, Error, FiniPolicy, Stream};

fn open() -> (Device, Stream) {
    let device = Device::new(Host::new(64 << 20).lazy(true), Config::default()).unwrap();
    let stream = device.create_stream().unwrap();
    (device, stream)
}

#[test]
fn offsets_count_elements() {
    let (_, stream) = open();
    let mut buffer = Buffer::<[u16; 3]>::zeroed(&stream, 4).unwrap();
    buffer.upload(&stream, 2, &[[1, 2, 3], [4, 5, 6]]).unwrap();
    let mut middle = [[9; 3]; 2];
    buffer.download(&stream, 1, &mut middle).unwrap();
    assert_eq!(middle, [[0, 0, 0], [1, 2, 3]]);
}

#[test]
fn an_access_past_the_end_is_refused_and_changes_nothing() {
    let (_, stream) = open();
    let mut buffer = Buffer::from_slice(&stream, &[1_u32, 2]).unwrap();
    // The last of these would wrap round to offset 0.
    for start in [1, 2, usize::MAX, 1 << (usize::BITS - 2)] {
        let upload = buffer.upload(&stream, start, &[7, 7]);
        assert!(matches!(upload, Err(Error::OutOfBounds { .. })), "{start}");
        let download = buffer.download(&stream, start, &mut [0, 0]);
        assert!(matches!(download, Err(Error::OutOfBounds { .. })));
    }
    let longer = Buffer::zeroed(&stream, 3).unwrap();
    let unequal = Error::InvalidArgument("cannot copy a buffer of 3 elements to one of 2".into());
    assert_eq!(buffer.copy_from(&stream, &longer), Err(unequal));
    let readback = buffer.start_download(&stream).unwrap();
    assert!(readback.wait_into(&mut [0; 3]).is_err());
    assert_eq!(readback.wait().unwrap(), [1, 2]);
}

#[test]
fn a_length_whose_size_overflows_does_not_fit() {
    let (_, stream) = open();
    for len in [usize::MAX, 1 << (usize::BITS - 3)] {
        let buffer = Buffer::<u64>::new(&stream, len);
        assert!(matches!(buffer, Err(Error::OutOfMemory { .. })));
    }
}

#[test]
fn buffers_of_no_bytes_work() {
    let (_, stream) = open();
    let empty = Buffer::<f64>::from_slice(&stream, &[]).unwrap();
    assert!(empty.is_empty() && empty.to_vec(&stream).unwrap().is_empty());
    let units = Buffer::from_slice(&stream, &[(); 3]).unwrap();
    let readback = units.start_download(&stream).unwrap();
    assert_eq!((units.len(), readback.wait().unwrap().len()), (3, 3));
}

#[test]
fn an_upload_has_read_its_source_when_it_returns() {
    let (_, stream) = open();
    for len in [10, 100_000] {
        let mut source = vec![1_u32; len];
        let buffer = Buffer::from_slice(&stream, &source).unwrap();
        assert!(!stream.is_known_idle());
        source.fill(2);
        assert!(buffer.to_vec(&stream).unwrap() == vec![1; len]);
    }
}

#[test]
fn a_readback_shows_neither_later_writes_nor_the_next_owner() {
    let (device, stream) = open();
    let mut buffer = Buffer::from_slice(&stream, &[1_u8; 256]).unwrap();
    let address = device.map(buffer.id()).unwrap().address;
    let readback = buffer.start_download(&stream).unwrap();
    buffer.upload(&stream, 0, &[2; 256]).unwrap();
    drop(buffer);
    let next = Buffer::from_slice(&stream, &[3_u8; 256]).unwrap();
    assert_eq!(device.map(next.id()).unwrap().address, address);
    assert_eq!(next.to_vec(&stream).unwrap(), [3; 256]);
    assert_eq!(readback.wait().unwrap(), [1; 256]);
}

#[test]
fn a_buffer_dropped_inside_its_operation_stays_for_the_kernel() {
    let (device, stream) = open();
    let source = Buffer::from_slice(&stream, &[21_u32]).unwrap();
    let mut result = Buffer::<u32>::new(&stream, 1).unwrap();
    stream.synchronize().unwrap();

    let mut operation = stream.begin().unwrap();
    // `input` would borrow the buffer, but its id does not.
    let from = operation.read(source.id()).unwrap();
    let to = operation.output(&mut result).unwrap();
    drop(source);
    let other = device.create_stream().unwrap();
    let _rival = Buffer::from_slice(&other, &[0_u32]).unwrap();
    other.synchronize().unwrap();
    // SAFETY: the operation names both buffers.
    let double = move || unsafe { *to.as_ptr() = 2 * *(from as *const u32) };
    operation.run(double).unwrap();
    operation.finish();
    assert_eq!(result.to_vec(&other).unwrap(), [42]);
}

#[test]
fn a_kernel_can_own_a_buffer() {
    let (device, stream) = open();
    let buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
    stream.begin().unwrap().run(|| drop(buffer)).unwrap();
    assert_eq!(device.peek_stats().live_bytes, 256);
    device.synchronize().unwrap();
    assert_eq!(device.stats().live_bytes, 0);
}

#[test]
fn forgetting_a_buffer_or_a_readback_only_leaks() {
    let (device, stream) = open();
    let buffer = Buffer::from_slice(&stream, &[1_u64; 10_000]).unwrap();
    forget(buffer.start_download(&stream).unwrap());
    forget(buffer);
    stream.synchronize().unwrap();
    let report = device.fini(FiniPolicy::default());
    assert_eq!((report.never_freed, report.abandoned), (1, 0));
}

#[test]
fn a_forgotten_operation_keeps_its_buffers_from_reuse() {
    let (device, stream) = open();
    let mut buffer = Buffer::<u8>::new(&stream, 1).unwrap();
    let mut operation = stream.begin().unwrap();
    let held = operation.output(&mut buffer).unwrap();
    forget(operation);
    drop(buffer);
    device.synchronize().unwrap();
    assert_ne!(stream.alloc(1).unwrap().address, held.as_ptr() as u64);
    device.fini(FiniPolicy::Drain(Some(Duration::ZERO)));
    assert!(device.peek_stats().reserved_bytes > 0);
}

#[test]
fn a_readback_outlives_a_drain_and_fails_after_abandonment() {
    for (policy, expected) in [(FiniPolicy::default(), true), (FiniPolicy::Abandon, false)] {
        let (device, stream) = open();
        let buffer = Buffer::from_slice(&stream, &[8_i16]).unwrap();
        let readback = buffer.start_download(&stream).unwrap();
        device.fini(policy);
        assert_eq!(buffer.to_vec(&stream), Err(Error::Closed));
        drop((stream, device, buffer));
        assert_eq!(readback.wait().ok(), expected.then(|| vec![8]));
    }
}

#[test]
fn a_buffer_is_unknown_to_another_device_and_after_release_by_id() {
    let ((device, stream), (_, foreign)) = (open(), open());
    let _same_slot = Buffer::<u8>::zeroed(&foreign, 1).unwrap();
    let buffer = Buffer::<u8>::zeroed(&stream, 1).unwrap();
    assert_eq!(buffer.to_vec(&foreign), Err(Error::UnknownMap));
    let named = foreign.begin().unwrap().input(&buffer);
    assert_eq!(named.unwrap_err(), Error::UnknownMap);

    device.release(buffer.id()).unwrap();
    let next = Buffer::from_slice(&stream, &[5_u8]).unwrap();
    assert_eq!(buffer.to_vec(&stream), Err(Error::UnknownMap));
    drop(buffer);
    assert_eq!(next.to_vec(&stream).unwrap(), [5]);
}

#[test]
fn a_buffer_too_large_for_the_host_gives_an_error() {
    let device = support::Stepped::new(1 << 56).open(offmap::Config::default());
    let stream = device.create_stream().unwrap();
    let buffer = Buffer::<u8>::new(&stream, 1 << 55).unwrap();
    assert!(matches!(buffer.to_vec(&stream), Err(Error::Unavailable(_))));
}
