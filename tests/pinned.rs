//! Pinned buffers, and views of device buffers.

#![allow(clippy::unwrap_used)]

mod support;

use offmap::{Buffer, Error, FiniPolicy, MapId, PinnedBuffer};
use support::{MIB, host, lazy_host, stall};

#[test]
fn memory_that_is_dropped_or_forgotten_in_flight_is_not_reused() {
    let device = lazy_host(64 * MIB);
    let stream = device.create_stream().unwrap();
    for end in [drop, std::mem::forget] {
        let stalled = stall(&stream, &[]);
        let mut buffer = Buffer::new(&stream, 1000).unwrap();
        let source = PinnedBuffer::from_slice(&device, &[7_u8; 1000]).unwrap();
        let mut target = PinnedBuffer::zeroed(&device, 1000).unwrap();
        source.upload_to(&stream, &mut buffer).unwrap();
        target.download_from(&stream, &buffer).unwrap();
        end([source, target]);

        let others = [(); 2].map(|()| PinnedBuffer::from_slice(&device, &[1_u8; 1000]).unwrap());
        drop(stalled);
        assert_eq!(buffer.to_vec(&stream).unwrap(), [7; 1000]);
        for other in others {
            assert_eq!(other.as_slice().unwrap(), [1; 1000]);
        }
    }
}

#[test]
fn memory_is_pooled_and_comes_back_zeroed() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let mut buffer = Buffer::<u8>::new(&stream, 1 << 20).unwrap();
    let mut addresses = std::collections::HashSet::new();
    for _ in 0..10 {
        let mut pinned = PinnedBuffer::zeroed(&device, 1 << 20).unwrap();
        let bytes = pinned.as_mut_slice().unwrap();
        assert_eq!((bytes[0], bytes[bytes.len() - 1]), (0, 0));
        bytes.fill(9);
        addresses.insert(bytes.as_ptr());
        pinned.upload_to(&stream, &mut buffer).unwrap();
        stream.synchronize().unwrap();
    }
    assert_eq!(addresses.len(), 1);
    assert_eq!(device.stats().uploaded_bytes, 10 * MIB);
}

#[test]
fn copies_on_other_streams_and_the_host_take_turns() {
    let device = lazy_host(64 * MIB);
    let [first, second, third] = [(); 3].map(|()| device.create_stream().unwrap());
    let [a, b] = [1, 2].map(|value| Buffer::from_slice(&first, &[value; 4]).unwrap());
    let [mut c, mut d] = [(); 2].map(|()| Buffer::<i32>::zeroed(&first, 4).unwrap());
    let mut pinned = PinnedBuffer::zeroed(&device, 4).unwrap();

    pinned.download_from(&first, &a).unwrap();
    pinned.upload_to(&second, &mut c).unwrap();
    pinned.download_from(&third, &b).unwrap();
    assert_eq!(pinned.as_slice().unwrap(), [2; 4]);
    pinned.upload_to(&second, &mut d).unwrap();
    pinned.as_mut_slice().unwrap().fill(3);

    assert_eq!(c.to_vec(&second).unwrap(), [1; 4]);
    assert_eq!(d.to_vec(&second).unwrap(), [2; 4]);
}

#[test]
fn after_fini_only_an_abandoned_copy_hides_the_elements() {
    for policy in [FiniPolicy::default(), FiniPolicy::Abandon] {
        let device = host(64 * MIB);
        let stream = device.create_stream().unwrap();
        let buffer = Buffer::from_slice(&stream, &[5_u16; 4]).unwrap();
        let idle = PinnedBuffer::from_slice(&device, &[6_u16]).unwrap();
        let mut busy = PinnedBuffer::zeroed(&device, 4).unwrap();
        let stalled = (policy == FiniPolicy::Abandon).then(|| stall(&stream, &[]));
        busy.download_from(&stream, &buffer).unwrap();
        device.fini(policy);
        assert_eq!(
            PinnedBuffer::<u8>::zeroed(&device, 1).unwrap_err(),
            Error::Closed
        );
        drop((buffer, stream, device));

        assert_eq!(idle.as_slice().unwrap(), [6]);
        match stalled {
            Some(_) => assert_eq!(busy.as_slice(), Err(Error::Closed)),
            None => assert_eq!(busy.as_slice().unwrap(), [5; 4]),
        }
    }
}

#[test]
fn bad_arguments_are_refused() {
    let device = host(64 * MIB);
    let (stream, foreign) = (
        device.create_stream().unwrap(),
        host(MIB).create_stream().unwrap(),
    );
    let mut buffer = Buffer::<u32>::zeroed(&stream, 4).unwrap();
    let mut pinned = PinnedBuffer::<u32>::zeroed(&device, 3).unwrap();
    let (start, end) = (3, 2);
    let refused = [
        pinned.upload_to(&stream, &mut buffer).map(drop),
        pinned.download_from(&stream, &buffer).map(drop),
        (pinned.download_from(&foreign, buffer.slice(1..).unwrap())).map(drop),
        PinnedBuffer::<u32>::zeroed(&device, usize::MAX).map(drop),
        buffer.slice(..5).map(drop),
        buffer.slice(start..end).map(drop),
        buffer.slice(..=usize::MAX).map(drop),
        buffer.slice(1..3).unwrap().slice(..3).map(drop),
        buffer.slice(..2).unwrap().download(&stream, &mut [0; 3]),
        buffer.slice_mut(..2).unwrap().upload(&stream, &[0; 3]),
        buffer.slice_mut(..2).unwrap().split_at(3).map(drop),
    ];
    for (index, result) in refused.into_iter().enumerate() {
        assert!(matches!(result, Err(Error::InvalidArgument(_))), "{index}");
    }
    assert!(PinnedBuffer::<u8>::zeroed(&device, isize::MAX as usize).is_err());
}

/// Each device numbers its maps from another start, so an id can also be that of another device's map.
#[test]
fn a_buffer_of_another_device_cannot_reach_beyond_the_map_that_has_its_id() {
    let generation = |id: MapId| (id.to_bits() >> 32) as u32;
    let other = host(MIB).create_stream().unwrap();
    let mut foreign = Buffer::<u8>::new(&other, 4096).unwrap();
    let stream = std::iter::repeat_with(|| host(MIB))
        .find(|device| {
            let start = generation(device.alloc(0).unwrap().id);
            (1..1 << 18).contains(&generation(foreign.id()).wrapping_sub(start))
        })
        .map(|device| device.create_stream().unwrap())
        .unwrap();
    loop {
        match stream.alloc(1).unwrap().id {
            id if id == foreign.id() => break,
            id => stream.device().release(id).unwrap(),
        }
    }

    let mut pinned = PinnedBuffer::<u8>::zeroed(stream.device(), 4096).unwrap();
    let read = stream.begin().unwrap().input(&foreign).map(drop);
    let written = stream.begin().unwrap().output(&mut foreign).map(drop);
    for result in [
        pinned.upload_to(&stream, &mut foreign).map(drop),
        pinned.download_from(&stream, &foreign).map(drop),
        read,
        written,
    ] {
        assert!(matches!(result, Err(Error::OutOfBounds { .. })));
    }
}

#[test]
fn a_small_buffer_does_not_hold_on_to_the_memory_of_a_large_one() {
    let device = host(MIB);
    drop(PinnedBuffer::<u8>::zeroed(&device, 20 << 20).unwrap());
    let _small = PinnedBuffer::<u8>::zeroed(&device, 100).unwrap();
    device.trim(0).unwrap();
    assert!(device.stats().staging_bytes <= 4 * MIB);
}

#[test]
fn a_view_touches_only_its_elements() {
    let device = host(64 * MIB);
    let stream = device.create_stream().unwrap();
    let mut buffer = Buffer::from_slice(&stream, &[1_u64, 2, 3, 4, 5, 6]).unwrap();
    let mut view = buffer.slice_mut(1..=4).unwrap();
    view.slice_mut(1..2).unwrap().zero(&stream).unwrap();
    let pinned = PinnedBuffer::from_slice(&device, &[9]).unwrap();
    pinned
        .upload_to(&stream, view.slice_mut(3..).unwrap())
        .unwrap();
    let empty = PinnedBuffer::zeroed(&device, 0).unwrap();
    empty
        .upload_to(&stream, view.slice_mut(4..).unwrap())
        .unwrap();

    let readback = view.as_view().start_download(&stream).unwrap();
    assert_eq!(readback.wait().unwrap(), [2, 0, 4, 9]);
    assert_eq!(buffer.to_vec(&stream).unwrap(), [1, 2, 0, 4, 9, 6]);
}
