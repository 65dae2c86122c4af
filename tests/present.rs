//! The present table follows OpenACC.

#![allow(clippy::unwrap_used)]

mod support;

use offmap::{Arrival, Error, HostRange, References};
use support::{MIB, host, lazy_host};

#[test]
fn data_moves_only_at_the_first_copy_in_and_the_last_copy_out() {
    let device = lazy_host(MIB);
    let stream = device.create_stream().unwrap();
    let mut data = [1u32; 16];
    assert_eq!(stream.copy_in(&data).unwrap().references, 1);
    data.fill(2);
    assert_eq!(stream.copy_in(&data[4..8]).unwrap().references, 2);
    stream.copy_out(&mut data, References::One).unwrap();
    assert_eq!(data, [2; 16]);
    stream.copy_out(&mut data, References::One).unwrap();
    assert_eq!(data, [1; 16]);
    assert_eq!(device.lookup(HostRange::of(&data)), Ok(None));
    assert_eq!(device.stats().live_bytes, 0);
}

#[test]
fn interior_addresses_are_found_and_the_ends_are_not() {
    let device = host(MIB);
    let stream = device.create_stream().unwrap();
    let data = [0u32; 32];
    let whole = stream.create(HostRange::of(&data[8..24])).unwrap();
    let lookup =
        |range: std::ops::Range<usize>| device.lookup(HostRange::of(&data[range])).unwrap();
    for range in [10..12, 10..10, 10..24] {
        let part = lookup(range).unwrap();
        assert_eq!(
            (part.map, part.offset, part.address),
            (whole.map, 8, whole.address + 8)
        );
    }
    assert_eq!([lookup(0..8), lookup(24..32), lookup(24..24)], [None; 3]);
    assert_eq!(device.stats().uploaded_bytes, 0);
}

#[test]
fn a_partial_overlap_is_an_error_that_changes_nothing() {
    let device = host(MIB);
    let stream = device.create_stream().unwrap();
    let data = [0u8; 32];
    let entry = stream.copy_in(&data[8..16]).unwrap();
    for range in [4..12, 12..20, 0..32] {
        let error = stream.copy_in(&data[range.clone()]).unwrap_err();
        assert!(matches!(
            error,
            Error::PartialOverlap { present_len: 8, .. }
        ));
        assert_eq!(
            stream.delete(HostRange::of(&data[range]), References::All),
            Err(error)
        );
    }
    assert_eq!(device.lookup(HostRange::of(&data[8..16])), Ok(Some(entry)));
    assert_eq!(device.stats().live_bytes, 256);
}

#[test]
fn updates_move_only_their_part_and_need_it_present() {
    let device = lazy_host(MIB);
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let mut data = [1u8; 6];
    assert!(matches!(
        first.update_device(&data),
        Err(Error::NotPresent { len: 6, .. })
    ));
    first.copy_in(&data).unwrap();
    data.fill(2);
    second.update_device(&data[2..4]).unwrap();
    data.fill(3);
    first.update_host(&mut data[1..5]).unwrap();
    assert_eq!(data, [3, 1, 2, 2, 1, 3]);
}

#[test]
fn finalize_drops_every_reference_and_an_absent_range_is_left_alone() {
    let device = host(MIB);
    let stream = device.create_stream().unwrap();
    let mut data = [1u8; 8];
    (0..3).for_each(|_| _ = stream.copy_in(&data).unwrap());
    data.fill(2);
    stream
        .delete(HostRange::of(&data), References::All)
        .unwrap();
    stream
        .delete(HostRange::of(&data), References::One)
        .unwrap();
    stream.copy_out(&mut data, References::One).unwrap();
    assert_eq!((data, device.stats().live_bytes), ([2; 8], 0));
}

#[test]
fn empty_and_wrapping_ranges_are_refused() {
    let stream = host(MIB).create_stream().unwrap();
    for range in [HostRange::new(&0u8, 0), HostRange::new(&0u8, usize::MAX)] {
        assert!(matches!(
            stream.create(range),
            Err(Error::InvalidArgument(_))
        ));
    }
}

#[test]
fn a_copy_in_sees_the_data_of_an_earlier_copy_out_that_has_not_landed() {
    let stream = lazy_host(MIB).create_stream().unwrap();
    let mut data = [1u8; 8];
    stream.fill(stream.copy_in(&data).unwrap(), 5, 8).unwrap();
    let start = data.as_mut_ptr();
    // SAFETY: the array outlives the copy, which the upload below lands before it reads.
    unsafe {
        stream
            .copy_out_raw(start, 8, References::One, Arrival::OnWait)
            .unwrap();
        let again = stream.create(HostRange::new(start, 8)).unwrap();
        stream.upload_raw(again, start, 8).unwrap();
    }
    data.fill(0);
    stream.update_host(&mut data).unwrap();
    assert_eq!(data, [5; 8]);
}

#[test]
fn threads_that_copy_in_one_range_share_one_entry() {
    let device = host(64 * MIB);
    let data = vec![7u8; 100_000];
    let enter = || device.create_stream().unwrap().copy_in(&data).unwrap().map;
    let maps = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(enter))
            .map(|t| t.join().unwrap())
    });
    let entry = device.lookup(HostRange::of(&data[..])).unwrap().unwrap();
    assert_eq!((maps, entry.references), ([entry.map; 8], 8));
    assert_eq!(device.stats().live_bytes, 100_096);
}

#[test]
fn an_empty_range_neither_gains_nor_drops_a_reference() {
    let stream = host(MIB).create_stream().unwrap();
    let mut data = [1u8; 8];
    stream.fill(stream.copy_in(&data).unwrap(), 5, 8).unwrap();
    assert_eq!(stream.copy_in(&data[..0]).unwrap().references, 1);
    stream.copy_out(&mut data[..0], References::One).unwrap();
    (stream.delete(HostRange::of(&data[4..4]), References::All)).unwrap();
    stream.copy_out(&mut data, References::One).unwrap();
    assert_eq!(data, [5; 8]);
}

#[test]
fn only_the_table_releases_its_maps() {
    let device = host(MIB);
    let stream = device.create_stream().unwrap();
    let mut data = [1u8; 8];
    let present = stream.copy_in(&data).unwrap();
    stream.fill(present, 5, 8).unwrap();
    for refusal in [device.release(present.map), stream.release(present.map)] {
        assert!(matches!(refusal, Err(Error::InvalidArgument(_))));
    }
    stream.copy_out(&mut data, References::One).unwrap();
    assert_eq!((data, device.stats().live_bytes), ([5; 8], 0));
}
