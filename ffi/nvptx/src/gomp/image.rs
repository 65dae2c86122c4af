//! Reads the descriptor that GCC puts in front of an nvptx image.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use static_assertions::const_assert_eq;

use super::geometry::Dims;
use crate::error::{Failure, Outcome};

/// The image version and the newest compiler interface that this plugin knows.
const IMAGE_VERSION: u32 = 1;
const NEWEST_INTERFACE: u32 = 4;
/// The first interface whose images count their indirect functions.
const COUNTS_INDIRECT: u32 = 3;

#[repr(C)]
struct RawObject {
    text: *const u8,
    size: usize,
}

#[repr(C)]
struct RawKernel {
    name: *const c_char,
    dims: [u16; 3],
}

#[repr(C)]
struct RawImage {
    objects: *const RawObject,
    object_count: u32,
    variables: *const *const c_char,
    variable_count: u32,
    kernels: *const RawKernel,
    kernel_count: u32,
    /// Padding in older images.
    indirect_count: MaybeUninit<u32>,
}

const_assert_eq!(size_of::<RawKernel>(), 16);
const_assert_eq!(std::mem::offset_of!(RawImage, kernel_count), 40);

/// An image as its owner holds it. The owner may free it at any time after `load_image`, so
/// whatever is needed later is copied.
pub struct Image<'a> {
    /// The descriptor's address, by which libgomp names the image.
    pub key: usize,
    /// PTX texts, each with its final NUL.
    pub objects: Vec<&'a [u8]>,
    pub variables: Vec<&'a CStr>,
    /// Each with the dimensions that the compiler fixed.
    pub kernels: Vec<(&'a CStr, Dims)>,
    pub indirect_count: u32,
}

/// # Safety
///
/// `start` leads to `count` values, unless that is 0.
pub unsafe fn array<'a, T>(start: *const T, count: u32) -> &'a [T] {
    match count {
        0 => &[],
        // SAFETY: by this function's contract.
        _ => unsafe { std::slice::from_raw_parts(start, count as usize) },
    }
}

impl Image<'_> {
    /// # Safety
    ///
    /// `descriptor` is an nvptx image of `version`, which outlives the result.
    pub unsafe fn read(version: u32, descriptor: *const c_void) -> Outcome<Self> {
        let (interface, format) = (version >> 16, version & 0xffff);
        if format > IMAGE_VERSION || interface > NEWEST_INTERFACE {
            return Err(Failure::Refused(format!(
                "offmap does not know nvptx images of version {interface}.{format}; \
                 it reads those of GCC 12 to 17"
            )));
        }
        // SAFETY: by this function's contract; every known version starts with these fields.
        unsafe {
            let raw = &*descriptor.cast::<RawImage>();
            let object = |raw: &RawObject| std::slice::from_raw_parts(raw.text, raw.size);
            let kernel =
                |raw: &RawKernel| (CStr::from_ptr(raw.name), raw.dims.map(u32::from).into());
            let objects = array(raw.objects, raw.object_count).iter();
            let variables = array(raw.variables, raw.variable_count).iter();
            let kernels = array(raw.kernels, raw.kernel_count).iter();
            Ok(Self {
                key: descriptor as usize,
                indirect_count: match interface {
                    COUNTS_INDIRECT.. => raw.indirect_count.assume_init(),
                    _ => 0,
                },
                objects: objects.map(object).collect(),
                variables: variables.map(|name| CStr::from_ptr(*name)).collect(),
                kernels: kernels.map(kernel).collect(),
            })
        }
    }
}
