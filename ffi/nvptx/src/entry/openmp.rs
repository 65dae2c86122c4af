//! OpenMP's target regions. libgomp holds no lock.

use std::ffi::c_int;

use offmap_protocol::Settings;

use super::boundary::{attach, or_exit};
use crate::engine::Kernel;
use crate::error::{Outcome, catch_panic};
use crate::gomp::geometry::Request;
use crate::launch::{Region, nowait};

/// # Safety
///
/// `options` is null, or libgomp's list of options.
unsafe fn region(kernel: &Kernel, variables: u64, options: *const isize) -> Outcome<Region<'_>> {
    if options.is_null() {
        return Err("No target arguments provided".into());
    }
    // SAFETY: `decode` reads no further than the word that ends the list.
    let request = Request::decode((0..).map(|i| unsafe { *options.add(i) }));
    Ok(Region {
        kernel,
        variables,
        request,
    })
}

pub unsafe extern "C" fn run(index: c_int, kernel: &Kernel, variables: u64, options: *const isize) {
    // SAFETY: these are libgomp's arguments.
    let region = || unsafe { region(kernel, variables, options) };
    or_exit(|| attach(index)?.regions.run(region()?));
}

pub unsafe extern "C" fn async_run(
    index: c_int,
    kernel: &Kernel,
    variables: u64,
    options: *const isize,
    task: usize,
) {
    // SAFETY: these are libgomp's arguments.
    or_exit(|| unsafe {
        let region = region(kernel, variables, options)?;
        attach(index)?.regions.start(region, task)
    });
}

/// A bad setting is reported when libgomp counts the devices.
pub fn offers_nowait() -> bool {
    let settings = || Settings::from_env().unwrap_or_default();
    catch_panic(|| Ok(nowait::is_offered(&settings()))).unwrap_or(false)
}
