//! What a `Device` promises, over each back end.

use std::time::{Duration, Instant};

use offmap::{Buffer, Device, Error, FiniPolicy, MemoryLimit, PinnedBuffer, Stream};

use crate::target::{Case, PATIENCE, Target, case, settings};

const LEN: usize = 16 << 10;

pub const CASES: &[Case] = &[
    case!(data_of_any_size_comes_back),
    case!(a_small_upload_does_not_wait),
    case!(a_dropped_buffer_is_reclaimed_only_after_its_work),
    case!(uses_on_two_streams_are_ordered),
    case!(a_dropped_stream_finishes_its_work),
    case!(a_long_queue_needs_no_more_memory),
    case!(threads_share_a_device),
    case!(the_device_outlives_a_request_that_cannot_fit),
    case!(pinned_copies_do_not_wait_and_can_be_awaited),
    case!(a_trim_returns_the_pinned_memory_of_a_dropped_download),
    case!(buffers_spill_beyond_the_limit_and_all_memory_decays),
    case!(fini_drains),
    case!(fini_abandons).alone(),
];

/// A device and a stream that have done each kind of operation, for which a driver may first load
/// code and wait for all streams.
fn open(target: &Target) -> (Device, Stream) {
    let device = (target.device)(settings()).unwrap();
    let stream = device.create_stream().unwrap();
    let source = Buffer::from_slice(&stream, &[1_u32; LEN]).unwrap();
    let mut copy = Buffer::zeroed(&stream, LEN).unwrap();
    copy.copy_from(&stream, &source).unwrap();
    assert!(copy.to_vec(&stream).unwrap() == [1; LEN]);
    drop((source, copy));
    device.synchronize().unwrap();
    (device, stream)
}

fn data_of_any_size_comes_back(target: &Target) {
    let (_, stream) = open(target);
    let period: Vec<u8> = (0..251).collect();
    let data = period.repeat(24_000);
    for len in [0, 1, 255, 4096, 4097, (1 << 20) + 3, data.len()] {
        let data = &data[data.len() - len..];
        let buffer = Buffer::from_slice(&stream, data).unwrap();
        let readback = buffer.start_download(&stream).unwrap();
        assert!(buffer.to_vec(&stream).unwrap() == data, "{len} bytes");
        assert!(readback.wait().unwrap() == data, "{len} bytes, later");
    }
}

fn a_small_upload_does_not_wait(target: &Target) {
    let (_, stream) = open(target);
    let mut buffer = Buffer::from_slice(&stream, &[1_u32]).unwrap();
    let hold = target.hold(&stream);
    buffer.upload(&stream, 0, &[2]).unwrap();
    assert!(!stream.poll().unwrap());
    drop(hold);
    assert_eq!(buffer.to_vec(&stream).unwrap(), [2]);
}

fn a_dropped_buffer_is_reclaimed_only_after_its_work(target: &Target) {
    let (device, stream) = open(target);
    let hold = target.hold(&stream);
    let buffer = Buffer::from_slice(&stream, &[5_u32; LEN]).unwrap();
    let old = device.map(buffer.id()).unwrap();
    let readback = buffer.start_download(&stream).unwrap();
    drop(buffer);

    assert_eq!(device.stats().pending_bytes, old.size);
    let new = device.alloc(old.size).unwrap();
    assert!(new.address.abs_diff(old.address) >= old.size);
    drop(hold);
    assert!(readback.wait().unwrap() == [5; LEN]);
    assert_eq!(device.stats().pending_bytes, 0);
}

fn uses_on_two_streams_are_ordered(target: &Target) {
    let (device, slow) = open(target);
    let fast = device.create_stream().unwrap();
    let hold = target.hold(&slow);
    let mut buffer = Buffer::from_slice(&slow, &[1_u32; LEN]).unwrap();
    let after_write = buffer.start_download(&fast).unwrap();
    let before_write = buffer.start_download(&slow).unwrap();
    buffer.upload(&fast, 0, &[2; LEN]).unwrap();
    assert!(!device.poll(after_write.ticket()).unwrap());
    drop(hold);
    assert!(after_write.wait().unwrap() == [1; LEN]);
    assert!(before_write.wait().unwrap() == [1; LEN]);
    assert!(buffer.to_vec(&slow).unwrap() == [2; LEN]);
}

fn a_dropped_stream_finishes_its_work(target: &Target) {
    let (device, stream) = open(target);
    let hold = target.hold(&stream);
    let buffer = Buffer::from_slice(&stream, &[3_u32; LEN]).unwrap();
    let ticket = stream.ticket();
    drop(stream);
    assert!(!device.poll(&ticket).unwrap());
    drop(hold);
    assert!(buffer.to_vec(&device.create_stream().unwrap()).unwrap() == [3; LEN]);
}

fn a_long_queue_needs_no_more_memory(target: &Target) {
    let (device, stream) = open(target);
    let before = device.stats().driver_allocations;
    let mut latest = Buffer::from_slice(&stream, &[9_u32; LEN]).unwrap();
    for _ in 0..1500 {
        let mut next = Buffer::new(&stream, LEN).unwrap();
        next.copy_from(&stream, &latest).unwrap();
        latest = next;
    }
    assert!(latest.to_vec(&stream).unwrap() == [9; LEN]);
    assert_eq!(device.stats().driver_allocations, before);
}

fn threads_share_a_device(target: &Target) {
    let (device, _) = open(target);
    let work = |thread: u32| {
        let stream = device.create_stream().unwrap();
        let submit = |value: u32| {
            let buffer = Buffer::from_slice(&stream, &[value; 2000]).unwrap();
            (value, buffer.start_download(&stream).unwrap())
        };
        let readbacks: Vec<_> = (thread * 25..).take(25).map(submit).collect();
        for (value, readback) in readbacks {
            assert!(readback.wait().unwrap() == [value; 2000]);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    let stats = device.stats();
    assert_eq!((stats.live_bytes, stats.pending_bytes), (0, 0));
    device.trim(0).unwrap();
    assert_eq!(device.stats().reserved_bytes, 0);
}

fn the_device_outlives_a_request_that_cannot_fit(target: &Target) {
    let (device, stream) = open(target);
    let kept = Buffer::from_slice(&stream, &[4_u8]).unwrap();
    let error = device.alloc(device.total_memory()).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    assert_eq!(kept.to_vec(&stream).unwrap(), [4]);
}

fn pinned_copies_do_not_wait_and_can_be_awaited(target: &Target) {
    let (device, stream) = open(target);
    let mut buffer = Buffer::<u32>::zeroed(&stream, 2 * LEN).unwrap();
    let source = PinnedBuffer::from_slice(&device, &[6; LEN]).unwrap();
    let mut copy = PinnedBuffer::zeroed(&device, 2 * LEN).unwrap();
    let hold = target.hold(&stream);
    (source.upload_to(&stream, buffer.slice_mut(LEN..).unwrap())).unwrap();
    let ticket = copy.download_from(&stream, &buffer).unwrap();
    drop((source, buffer));
    assert_eq!(
        device.wait_timeout(&ticket, Duration::from_millis(5)),
        Ok(false)
    );
    drop(hold);
    pollster::block_on(ticket.into_future()).unwrap();
    assert!(copy.as_slice().unwrap() == [[0; LEN], [6; LEN]].as_flattened());
}

fn a_trim_returns_the_pinned_memory_of_a_dropped_download(target: &Target) {
    let (device, stream) = open(target);
    let buffer = Buffer::<u8>::new(&stream, 300 << 20).unwrap();
    let readback = buffer.start_download(&stream).unwrap();
    assert!(device.stats().staging_bytes >= 300 << 20);
    drop(readback);
    device.trim(0).unwrap();
    assert_eq!(device.peek_stats().staging_bytes, 0);
}

fn buffers_spill_beyond_the_limit_and_all_memory_decays(target: &Target) {
    let mut config = settings();
    (config.memory_limit, config.spill) = (Some(MemoryLimit::Bytes(10 << 20)), 10 << 20);
    config.cache_timeout = Some(Duration::from_millis(25));
    let device = (target.device)(config).unwrap();
    let stream = device.create_stream().unwrap();
    let mut buffers =
        [1, 2, 3].map(|value| Buffer::from_slice(&stream, &vec![value; 1 << 20]).unwrap());
    assert_eq!(device.stats().spilled_bytes, 8 << 20);

    let [resident, spilled, last] = &mut buffers;
    spilled.slice_mut(..1).unwrap().zero(&stream).unwrap();
    resident.copy_from(&stream, spilled).unwrap();
    spilled.copy_from(&stream, last).unwrap();
    last.copy_from(&stream, resident).unwrap();
    assert_eq!(last.to_vec(&stream).unwrap()[..3], [0_u32, 2, 2]);
    assert!(spilled.to_vec(&stream).unwrap() == vec![3; 1 << 20]);

    let (host_address, started) = (device.map(last.id()).unwrap().address, Instant::now());
    drop(buffers);
    let held = || device.peek_stats().reserved_bytes + device.peek_stats().staging_bytes;
    while held() > 0 || device.owns(host_address) {
        assert!(started.elapsed() < PATIENCE, "{:?}", device.peek_stats());
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn fini_drains(target: &Target) {
    let (device, stream) = open(target);
    let hold = target.hold(&stream);
    drop(Buffer::<u32>::zeroed(&stream, LEN).unwrap());
    // Counts the active maps now, so that the report does not depend on a race with the stream.
    device.begin_exit(FiniPolicy::default());
    drop(hold);
    let report = device.fini(FiniPolicy::default());
    assert_eq!((report.active, report.drained, report.error), (1, 1, None));
    assert_eq!(device.peek_stats().reserved_bytes, 0);
}

fn fini_abandons(target: &Target) {
    let (device, stream) = open(target);
    let _hold = target.hold(&stream);
    drop(Buffer::<u32>::zeroed(&stream, LEN).unwrap());
    let report = device.fini(FiniPolicy::Abandon);
    assert_eq!((report.active, report.abandoned), (1, 1));
    assert!(device.peek_stats().reserved_bytes > 0);
}
