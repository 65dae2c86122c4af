//! Pins the public API of offmap 0.1.0 (default features, host back end). Use as `src/main.rs` of a
//! crate whose only dependency is `offmap`. It must keep compiling, and exit 0, with later releases.
//! It checks documented behaviour only, and uses no item that `cargo doc` hides.

use std::collections::HashSet;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use offmap::backend::cuda::Cuda;
use offmap::backend::host::Host;
use offmap::backend::{ALIGNMENT, Backend, DevicePtr, RawEvent, RawStream};
use offmap::{
    Address, Arrival, Buffer, BusyStream, Config, Device, Download, Error, FiniPolicy, FiniReport,
    HostRange, Map, MapId, MapInfo, Operation, Place, Pod, Present, Readback, References, Result,
    Stats, Stream, StreamOptions, Ticket,
};

const MIB: u64 = 1 << 20;
const LONG: Duration = Duration::from_secs(30);

fn open() -> Result<(Device, Stream)> {
    let device = Device::new(Host::new(256 * MIB), Config::default())?;
    let stream = device.create_stream()?;
    Ok((device, stream))
}

fn named(name: &str) -> StreamOptions {
    let mut options = StreamOptions::default();
    options.name = Some(name.to_string());
    options.blocking = false;
    options
}

/// Blocks the stream, with `map` in use, until the sender is dropped.
fn hold(stream: &Stream, map: MapId) -> Result<(mpsc::Sender<()>, Ticket)> {
    let (release, held) = mpsc::channel();
    let label: Arc<str> = "held".into();
    let mut operation: Operation<'_> = stream.begin()?;
    operation.write(map)?;
    operation.label(&label);
    operation.run(move || {
        let _ = held.recv_timeout(LONG);
    })?;
    Ok((release, operation.finish()))
}

fn traits() {
    fn shared<T: Send + Sync + std::fmt::Debug + 'static>() {}
    fn value<T: Clone + PartialEq + Eq + Send + Sync + std::fmt::Debug>() {}
    fn plain<T: Copy + PartialEq + Eq + Send + Sync + std::fmt::Debug>() {}
    fn key<T: Copy + Eq + std::hash::Hash>() {}
    fn cloned<T: Clone>() {}
    fn copied<T: Copy>() {}
    fn default<T: Default>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}
    fn backend<T: Backend + std::fmt::Debug>() {}
    fn pod<T: Pod>() {}
    let _ = [
        shared::<Device>,
        shared::<Stream>,
        shared::<Ticket>,
        shared::<Download>,
    ];
    let _ = [
        shared::<Buffer<f32>>,
        shared::<Readback<f32>>,
        shared::<Address<f32>>,
    ];
    let _ = [
        value::<Config>,
        value::<StreamOptions>,
        value::<FiniReport>,
        value::<BusyStream>,
        value::<Error>,
    ];
    let _ = [
        plain::<Map>,
        plain::<MapInfo>,
        plain::<Stats>,
        plain::<Place>,
        plain::<Present>,
    ];
    let _ = [
        plain::<HostRange>,
        plain::<References>,
        plain::<Arrival>,
        plain::<FiniPolicy>,
    ];
    let _ = [key::<MapId>, key::<RawStream>, key::<RawEvent>];
    let _ = [
        cloned::<Device>,
        cloned::<Ticket>,
        copied::<Address<f32>>,
        error::<Error>,
    ];
    let _ = [
        default::<Config>,
        default::<Stats>,
        default::<FiniReport>,
        default::<FiniPolicy>,
    ];
    let _ = [backend::<Host>, backend::<Cuda>, pod::<[u32; 4]>];
    // Signatures only: no driver is opened.
    let _: fn(usize) -> Result<Device> = Device::cuda;
    let _: fn(usize) -> Result<Cuda> = Cuda::new;
    let _: fn() -> Result<usize> = Cuda::device_count;
    let _: fn(&Cuda) -> *mut std::ffi::c_void = Cuda::context;
    let _: unsafe fn(*mut std::ffi::c_void) -> Result<Cuda> = Cuda::from_context;
    assert_eq!((ALIGNMENT, size_of::<DevicePtr>()), (256, 8));
    assert_eq!(size_of::<Address<u8>>(), size_of::<*mut u8>());
}

fn settings() -> Result<()> {
    let defaults = Config::default();
    assert_eq!(
        defaults.fini,
        FiniPolicy::Drain(Some(Duration::from_secs(5)))
    );
    assert_eq!(
        (
            defaults.cache_limit,
            defaults.pooling,
            defaults.copy_threads
        ),
        (None, true, None)
    );
    let variables = [
        ("OFFMAP_FINI", "drain"),
        ("OFFMAP_FINI_TIMEOUT", "1500ms"),
        ("OFFMAP_CACHE_LIMIT", "2 MiB"),
        ("OFFMAP_POOL", "off"),
        ("OFFMAP_COPY_THREADS", "2"),
    ];
    let mut expected = Config::default();
    expected.fini = FiniPolicy::Drain(Some(Duration::from_millis(1500)));
    (
        expected.cache_limit,
        expected.pooling,
        expected.copy_threads,
    ) = (Some(2 * MIB), false, Some(2));
    // SAFETY: this runs first, while the process has one thread.
    unsafe {
        variables
            .iter()
            .for_each(|(name, value)| std::env::set_var(name, value));
        assert_eq!(Config::from_env()?, expected);
        std::env::set_var("OFFMAP_POOL", "perhaps");
        match Config::from_env() {
            Err(Error::Setting {
                name,
                value,
                expected,
                ..
            }) => {
                assert!(name == "OFFMAP_POOL" && value == "perhaps" && !expected.is_empty())
            }
            other => panic!("{other:?}"),
        }
        variables
            .iter()
            .for_each(|(name, _)| std::env::remove_var(name));
    }
    let device = Device::new(Host::new(MIB * 64), expected.clone())?;
    assert_eq!(device.config(), &expected);
    for _ in 0..3 {
        device.release(device.alloc(1000)?.id)?;
    }
    assert_eq!(device.stats().cache_hits, 0);
    Ok(())
}

fn buffers() -> Result<()> {
    let device = Device::host(256 * MIB)?;
    assert_eq!(
        (device.backend_name(), device.total_memory()),
        ("host", 256 * MIB)
    );
    let (first, second) = (
        device.create_stream()?,
        device.create_stream_with(&named("second"))?,
    );
    assert_eq!(
        (second.name(), second.device().backend_name()),
        ("second", "host")
    );

    let mut a = Buffer::<u32>::zeroed(&first, 4)?;
    a.upload(&second, 1, &[7, 8])?;
    assert_eq!(
        (a.len(), a.is_empty(), a.to_vec(&first)?),
        (4, false, vec![0, 7, 8, 0])
    );
    let mut part = [0; 2];
    a.download(&first, 2, &mut part)?;
    assert_eq!(part, [8, 0]);
    assert!(matches!(
        a.upload(&first, 3, &[1, 2]),
        Err(Error::OutOfBounds {
            offset: 12,
            len: 8,
            size: 16,
            ..
        })
    ));
    let mut b = Buffer::<u32>::new(&second, 4)?;
    b.copy_from(&second, &a)?;
    let empty = Buffer::<u32>::new(&first, 0)?;
    assert!(empty.is_empty() && empty.to_vec(&first)?.is_empty());
    assert!(matches!(
        b.copy_from(&first, &empty),
        Err(Error::InvalidArgument(_))
    ));

    let mut sum = Buffer::<u32>::new(&first, 1)?;
    let kept = Arc::new(());
    let mut operation = first.begin()?;
    let _: RawStream = operation.raw();
    let (from, to): (Address<u32>, Address<u32>) =
        (operation.input(&b)?, operation.output(&mut sum)?);
    operation.after(&second.ticket())?;
    operation.keep(kept.clone());
    // SAFETY: the operation names both buffers.
    operation.run(move || unsafe {
        *to.as_ptr() = std::slice::from_raw_parts(from.as_ptr(), 4).iter().sum()
    })?;
    let ticket: Ticket = operation.finish();
    drop(b);
    let readback: Readback<u32> = sum.start_download(&second)?;
    sum.upload(&first, 0, &[99])?;
    device.wait(&ticket)?;
    device.wait(readback.ticket())?;
    assert!(ticket.is_known_complete() && device.poll(readback.ticket())?);
    let mut one = [0];
    readback.wait_into(&mut one)?;
    assert_eq!((one, readback.wait()?), ([15], vec![15]));

    let large: Vec<u64> = (0..1 << 20).collect();
    assert!(Buffer::from_slice(&first, &large)?.to_vec(&second)? == large);
    device.synchronize()?;
    assert_eq!(Arc::strong_count(&kept), 1);

    let report = device.fini(FiniPolicy::default());
    assert_eq!(
        (report.active, report.never_freed, report.error.clone()),
        (0, 3, None)
    );
    assert!(report.never_freed_bytes >= 20 && report == device.fini(FiniPolicy::Abandon));
    assert_eq!(a.to_vec(&first), Err(Error::Closed));
    Ok(())
}

fn maps_and_copies() -> Result<()> {
    let (device, stream) = open()?;
    let (a, b): (Map, Map) = (device.alloc(1000)?, stream.alloc(1000)?);
    assert_eq!(
        (a.size, a.address % ALIGNMENT, device.map(a.id)?),
        (1000, 0, a)
    );
    assert_eq!(MapId::from_bits(a.id.to_bits()), Some(a.id));
    assert_eq!(
        (MapId::from_bits(0), HashSet::from([a.id, b.id]).len()),
        (None, 2)
    );
    stream.fill(a, 3, 1000)?;
    stream.upload(Place::at(a.id, 2), &[1, 2])?;
    stream.copy(b.id, a.id, 1000)?;
    let mut bytes = [0; 5];
    stream.download(&mut bytes, b)?;
    assert_eq!(bytes, [3, 3, 1, 2, 3]);
    let download: Download = stream.start_download(Place::at(b.id, 1), 5)?;
    download.read(&mut bytes)?;
    assert!(bytes == [3, 1, 2, 3, 3] && device.poll(download.ticket())?);
    assert!(matches!(
        stream.copy(Place::at(a.id, 1), a, 10),
        Err(Error::InvalidArgument(_))
    ));

    let loose = device.alloc_untracked(100)?;
    assert_eq!(device.find_untracked(loose.address + 99), Some(loose));
    assert!(
        device.owns(loose.address) && !device.owns(1) && device.find_untracked(a.address).is_none()
    );
    let mut landed = vec![0_u8; 12];
    // SAFETY: `loose` is live, and the host memory outlasts the wait.
    unsafe {
        let place = Place::address(loose.address);
        assert!(
            !stream.is_pinned(bytes.as_ptr())? && !stream.upload_raw(place, bytes.as_ptr(), 4)?
        );
        let to = landed.as_mut_ptr();
        assert!(!stream.download_raw(to, place, 4, Arrival::OnReturn)?);
        stream.download_raw(to.add(4), place, 4, Arrival::OnWait)?;
        stream.download_raw(to.add(8), place, 4, Arrival::OnWaitIfUnchanged)?;
        stream.synchronize()?;
    }
    assert_eq!(landed, [3, 1, 2, 3].repeat(3));

    let mut operation = stream.begin()?;
    assert_eq!(
        (operation.read(a.id)?, operation.write(b.id)?),
        (a.address, b.address)
    );
    drop(operation);
    let (release, ticket) = hold(&stream, b.id)?;
    stream.release(b.id)?;
    assert!(!device.poll(&ticket)? && !stream.poll()? && !stream.is_known_idle());
    let maps: Vec<MapInfo> = device.maps();
    assert!(
        maps.iter()
            .any(|m| m.id.is_none() && m.address == b.address && m.active && m.size == 1024)
    );
    assert!(maps.iter().any(|m| m.id == Some(a.id) && m.size == 1000));
    let s: Stats = device.stats();
    assert_eq!(
        (s.live_bytes, s.pending_bytes, s.allocations),
        (1024 + 256, 1024, 3)
    );
    assert_eq!(
        s.reserved_bytes,
        s.live_bytes + s.pending_bytes + s.cached_bytes
    );
    assert_eq!((s.uploaded_bytes, s.downloaded_bytes), (6, 22));
    assert!(s.peak_live_bytes >= s.live_bytes && s.peak_reserved_bytes >= s.reserved_bytes);
    assert!(s.driver_allocations >= 1 && s.cache_hits <= s.allocations);
    drop(release);

    device.release(a.id)?;
    device.release(loose.id)?;
    assert_eq!(device.release(a.id), Err(Error::UnknownMap));
    device.synchronize()?;
    device.collect()?;
    device.give_way()?;
    assert!(stream.poll()? && stream.is_known_idle());
    assert_eq!(device.available_memory()?, 256 * MIB);
    device.trim(0)?;
    assert_eq!(device.peek_stats().reserved_bytes, 0);
    match device.alloc(512 * MIB) {
        Err(Error::OutOfMemory {
            requested,
            live,
            pending,
            cached,
            free,
            ..
        }) => {
            assert_eq!(
                (requested, live, pending, cached, free),
                (512 * MIB, 0, 0, 0, 256 * MIB)
            )
        }
        other => panic!("{other:?}"),
    }
    Ok(())
}

fn present_table() -> Result<()> {
    let (device, stream) = open()?;
    let mut data = vec![1_u32; 64];
    let (whole, half) = (
        HostRange::of(&data[..32]),
        HostRange::new(data.as_ptr(), 64),
    );
    let entry: Present = stream.copy_in(&data[..32])?;
    let inner = stream.create(HostRange::of(&data[4..8]))?;
    assert_eq!(
        (inner.map, inner.offset, inner.address, inner.references),
        (entry.map, 16, entry.address + 16, 2)
    );
    match device.lookup(HostRange::of(&data[..])) {
        Err(Error::PartialOverlap {
            start,
            len: 256,
            present_start,
            present_len: 128,
            ..
        }) => assert_eq!(start, present_start),
        other => panic!("{other:?}"),
    }
    assert!(matches!(
        stream.update_device(&data[40..44]),
        Err(Error::NotPresent {
            start: 1..,
            len: 16,
            ..
        })
    ));
    assert!(device.release(entry.map).is_err());
    stream.fill(inner, 0, 4)?;
    stream.update_host(&mut data[4..6])?;
    assert_eq!(data[3..6], [1, 0, 1]);
    data[0] = 5;
    stream.update_device(&data[..1])?;
    data[0] = 0;
    // SAFETY: the data arrives before the call returns.
    unsafe { stream.update_host_raw(data.as_mut_ptr().cast(), 4, Arrival::OnReturn) }?;
    assert_eq!(data[0], 5);
    stream.delete(half, References::One)?;
    data.fill(9);
    stream.copy_out(&mut data[..32], References::One)?;
    assert_eq!(
        (data[0], data[31], data[32], device.lookup(whole)?),
        (5, 1, 9, None)
    );
    stream.copy_in(&data)?;
    stream.copy_in(&data)?;
    data.fill(0);
    // SAFETY: `data` outlasts the wait.
    unsafe {
        stream.copy_out_raw(
            data.as_mut_ptr().cast(),
            256,
            References::All,
            Arrival::OnWait,
        )
    }?;
    stream.synchronize()?;
    assert_eq!((data[63], device.lookup(whole)?), (9, None));
    Ok(())
}

fn streams_and_callbacks() -> Result<()> {
    let (device, first) = open()?;
    let second = device.create_stream()?;
    assert!(device.default_stream().is_none() && !first.is_shared());
    let (release, _) = hold(&first, device.alloc(1)?.id)?;
    second.wait_for(&first)?;
    let ran = Arc::new(AtomicUsize::new(0));
    let counter = ran.clone();
    second.defer(move || {
        counter.fetch_add(1, SeqCst);
    })?;
    let (tell, told) = mpsc::channel();
    second.notify(move |outcome: Result<()>| tell.send(outcome).expect("the other end is open"))?;
    assert!(!second.poll()? && ran.load(SeqCst) == 0 && told.try_recv().is_err());
    drop(release);
    assert_eq!(told.recv_timeout(LONG), Ok(Ok(())));
    device.synchronize()?;
    assert_eq!(ran.load(SeqCst), 1);

    let raw: RawStream = first.expose();
    // SAFETY: `first` outlives `adopted`.
    let adopted = unsafe { device.adopt_stream(RawStream(raw.0), &named("adopted")) }?;
    assert!(first.is_shared() && adopted.is_shared());
    assert_eq!(
        Buffer::from_slice(&adopted, &[4_u8])?.to_vec(&adopted)?,
        [4]
    );
    drop(adopted);

    let lazy = Device::new(Host::new(MIB * 64).lazy(true), Config::default())?.create_stream()?;
    assert_eq!(Buffer::from_slice(&lazy, &[1.5_f64])?.to_vec(&lazy)?, [1.5]);
    Ok(())
}

fn endings() -> Result<()> {
    let (device, stream) = open()?;
    let (release, _) = hold(&stream, device.alloc(4096)?.id)?;
    device.begin_exit(FiniPolicy::Drain(None));
    drop(release);
    device.drain()?;
    let report: FiniReport = device.fini(FiniPolicy::Drain(None));
    assert_eq!((report.active, report.drained, report.abandoned), (1, 1, 0));

    for policy in [
        FiniPolicy::Abandon,
        FiniPolicy::Drain(Some(Duration::from_millis(50))),
    ] {
        let (device, _) = open()?;
        let stream = device.create_stream_with(&named("stuck"))?;
        let (_release, _) = hold(&stream, device.alloc(4096)?.id)?;
        let started = Instant::now();
        let report = device.fini(policy);
        assert!(started.elapsed() < LONG / 2);
        assert_eq!(
            (
                report.active,
                report.drained,
                report.abandoned,
                report.abandoned_bytes
            ),
            (1, 0, 1, 4096)
        );
        let busy: &BusyStream = &report.abandoned_streams[0];
        assert!(busy.name == "stuck" && busy.labels == ["held"]);
    }

    let (device, stream) = open()?;
    let (_release, _) = hold(&stream, device.alloc(1)?.id)?;
    device.begin_exit(FiniPolicy::Drain(Some(Duration::from_millis(20))));
    assert_eq!(
        std::thread::spawn(move || stream.synchronize())
            .join()
            .expect("the thread does not panic"),
        Err(Error::Interrupted)
    );

    let (device, stream) = open()?;
    let plain = device.note_error(Error::driver("call", 3, "words"));
    assert!(
        matches!(&plain, Error::Driver { call: "call", code: 3, message, .. } if message == "words")
    );
    assert!(device.fault().is_none() && plain.to_string().contains("words"));
    let _ = device.note_error(Error::fault(7, "broken"));
    match device.fault() {
        Some(Error::Fault {
            code: 7,
            message,
            suspects,
            ..
        }) => assert!(message == "broken" && suspects.is_empty()),
        other => panic!("{other:?}"),
    }
    assert!(matches!(stream.alloc(1), Err(Error::Fault { .. })));
    assert!(matches!(
        device.fini(FiniPolicy::default()).error,
        Some(Error::Fault { .. })
    ));
    Ok(())
}

/// Implements `Backend` by forwarding: only the required methods, and then those given.
macro_rules! forward {
    ($(fn $safe:ident($($a:ident: $at:ty),*) -> $r:ty;)* $(; $(unsafe fn $name:ident($($b:ident: $bt:ty),*) -> $s:ty;)*)?) => {
        $(fn $safe(&self, $($a: $at),*) -> $r { self.0.$safe($($a),*) })*
        $($(unsafe fn $name(&self, $($b: $bt),*) -> $s {
            // SAFETY: the caller keeps the contract of the method that this forwards to.
            unsafe { self.0.$name($($b),*) }
        })*)?
    };
}
macro_rules! required {
    () => {
        fn name(&self) -> &str { "mine" }
        forward! {
            fn total_memory() -> Result<u64>;
            fn free_memory() -> Result<u64>;
            fn alloc(bytes: u64) -> Result<Option<DevicePtr>>;
            fn create_stream(blocking: bool) -> Result<RawStream>;
            fn create_event() -> Result<RawEvent>;
            ;
            unsafe fn free(address: DevicePtr, bytes: u64) -> Result<()>;
            unsafe fn destroy_stream(stream: RawStream) -> Result<()>;
            unsafe fn stream_wait(stream: RawStream, event: RawEvent) -> Result<()>;
            unsafe fn destroy_event(event: RawEvent) -> Result<()>;
            unsafe fn record_event(event: RawEvent, stream: RawStream) -> Result<()>;
            unsafe fn event_done(event: RawEvent) -> Result<bool>;
            unsafe fn upload(on: RawStream, to: DevicePtr, from: *const u8, len: usize) -> Result<()>;
            unsafe fn download(on: RawStream, to: *mut u8, from: DevicePtr, len: usize) -> Result<()>;
            unsafe fn copy(on: RawStream, to: DevicePtr, from: DevicePtr, len: usize) -> Result<()>;
            unsafe fn fill(on: RawStream, to: DevicePtr, value: u8, len: usize) -> Result<()>;
        }
    };
}

/// A new required method would break this one.
struct Least(Host);
// SAFETY: it forwards to `Host`.
unsafe impl Backend for Least {
    required!();
}

/// A changed or removed provided method would break this one.
struct Most(Host);
// SAFETY: it forwards to `Host`.
unsafe impl Backend for Most {
    required!();
    forward! {
        fn free_waits() -> bool;
        fn alloc_staging(bytes: usize) -> Result<NonNull<u8>>;
        fn is_pinned(host: *const u8) -> bool;
        fn queues_heap_uploads() -> bool;
        fn default_stream() -> Option<RawStream>;
        fn queue_depth() -> Option<usize>;
        fn flush_output() -> Result<()>;
        fn abandon() -> ();
        ;
        unsafe fn free_staging(memory: NonNull<u8>, bytes: usize) -> Result<()>;
        unsafe fn stream_idle(stream: RawStream) -> Result<Option<bool>>;
        unsafe fn wait_event(event: RawEvent, timeout: Duration) -> Result<bool>;
        unsafe fn run(on: RawStream, kernel: Box<dyn FnOnce() + Send>) -> Result<()>;
        unsafe fn close() -> ();
    }
}

fn own_backend(backend: impl Backend, runs_closures: bool) -> Result<()> {
    let device = Device::new(backend, Config::default())?;
    let (first, second) = (device.create_stream()?, device.create_stream()?);
    assert_eq!(device.backend_name(), "mine");
    let mut copy = Buffer::<i16>::zeroed(&second, 3)?;
    copy.copy_from(&second, &Buffer::from_slice(&first, &[1, -2, 3])?)?;
    assert_eq!(copy.to_vec(&first)?, [1, -2, 3]);
    let ran = first.begin()?.run(|| ());
    assert!(if runs_closures {
        ran.is_ok()
    } else {
        matches!(ran, Err(Error::Unavailable(_)))
    });
    assert_eq!(device.fini(FiniPolicy::default()).abandoned, 0);
    Ok(())
}

fn main() -> Result<()> {
    settings()?;
    traits();
    buffers()?;
    maps_and_copies()?;
    present_table()?;
    streams_and_callbacks()?;
    endings()?;
    own_backend(Least(Host::new(64 * MIB)), false)?;
    own_backend(Most(Host::new(64 * MIB)), true)?;
    println!("client.rs: ok");
    Ok(())
}
