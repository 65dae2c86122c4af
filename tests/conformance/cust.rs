//! The CUDA back end over the driver that cust links.

use cust::context::Context;
use cust::context::legacy::{self, ContextFlags};
use cust::stream::{Stream, StreamFlags};
use offmap::backend::cuda::{Cuda, CustDevice};
use offmap::{Buffer, Config, Device, Error, Result};

use crate::target::{Case, Hold, Target, case};
use crate::{cuda, failures};

// The context is dropped at once, which the back end must survive.
pub const TARGET: Target = Target {
    name: "cust",
    backend: || Ok(Box::new(Cuda::from_cust(&context()?)?)),
    device: |config| Device::new(Cuda::from_cust(&context()?)?, config),
    enqueue: Some(cuda::enqueue),
    cases: &[CASES, failures::CASES],
};

const CASES: &[Case] = &[
    case!(work_submitted_through_cust_is_waited_for),
    case!(an_adopted_stream_can_be_dropped_while_busy),
    case!(a_stream_of_another_context_is_refused),
];

fn context() -> Result<Context> {
    // This reports a missing GPU with codes that cust may not know.
    Cuda::device_count()?;
    Ok(Context::new(cust::device::Device::get_device(0).unwrap()).unwrap())
}

fn open() -> CustDevice {
    CustDevice::new(&context().unwrap(), Config::default()).unwrap()
}

fn new_stream() -> Stream {
    Stream::new(StreamFlags::DEFAULT, None).unwrap()
}

fn work_submitted_through_cust_is_waited_for(_: &Target) {
    let stream = open().adopt(new_stream()).unwrap();
    let (hold, work) = Hold::new();
    stream.as_cust().add_callback(Box::new(work)).unwrap();
    assert!(!stream.poll().unwrap());
    drop(hold);
    stream.synchronize().unwrap();
}

fn an_adopted_stream_can_be_dropped_while_busy(target: &Target) {
    let device = open();
    let stream = device.adopt(new_stream()).unwrap();
    let mut buffer = Buffer::from_slice(&stream, &[5_u8; 8192]).unwrap();
    stream.synchronize().unwrap();
    let hold = target.hold(&stream);
    buffer.upload(&stream, 0, &[6; 8192]).unwrap();
    let ticket = stream.ticket();
    drop(stream);
    assert!(!device.poll(&ticket).unwrap());
    drop(hold);
    assert!(buffer.to_vec(&device.create_stream().unwrap()).unwrap() == [6; 8192]);
}

fn a_stream_of_another_context_is_refused(_: &Target) {
    let device = open();
    let gpu = cust::device::Device::get_device(0).unwrap();
    let _other = legacy::Context::create_and_push(ContextFlags::SCHED_AUTO, gpu).unwrap();
    let refusal = Error::InvalidArgument("the stream belongs to another CUDA context".into());
    assert_eq!(device.adopt(new_stream()).unwrap_err(), refusal);
}
