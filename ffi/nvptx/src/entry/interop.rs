//! OpenMP's `interop` directive and `omp_get_interop_*`, from libgomp 15. libgomp holds no lock.

use std::ffi::{c_char, c_int};

use static_assertions::const_assert_eq;

use super::boundary::{attach, or_exit};
use crate::error::catch_panic;
use crate::interop::Interop;
use crate::interop::properties::{self, Handles, Runtime, Value};

const INIT: c_int = 0;
const DESTROY: c_int = 2;

/// libgomp allocates it zeroed, and uses only the device's number.
#[repr(C)]
pub struct Object {
    _stream: usize,
    interop: Option<Box<Interop>>,
    _runtime: c_int,
    device_number: c_int,
}

const_assert_eq!(size_of::<Object>(), 24);

impl Object {
    fn handles(&self) -> Option<Handles> {
        self.interop.as_ref()?.handles
    }

    /// Reads a property as one type, and says in `code` whether it has that type.
    fn get<T>(
        &self,
        property: c_int,
        code: Option<&mut c_int>,
        read: fn(Value) -> Result<T, c_int>,
    ) -> Option<T> {
        let value = || Ok(Value::of(property, self.device_number, self.handles()));
        let value = read(catch_panic(value).unwrap_or(Value::Absent));
        if let Some(code) = code {
            *code = *value.as_ref().err().unwrap_or(&properties::SUCCESS);
        }
        value.ok()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_interop(
    object: *mut Object,
    index: c_int,
    action: c_int,
    with_stream: bool,
    preferences: *const u8,
) {
    or_exit(|| {
        let device = attach(index)?;
        if action == INIT {
            let places = (0..).take_while(|_| !preferences.is_null());
            // SAFETY: `preferred` reads no further than the byte that ends the list.
            let runtime = Runtime::preferred(places.map(|i| unsafe { *preferences.add(i) }));
            let interop = Interop::new(&device.context, runtime, with_stream)?;
            // SAFETY: the object is new, so no other thread has it.
            unsafe { (*object).interop = Some(Box::new(interop)) };
            return Ok(());
        }
        // SAFETY: libgomp passes an object that was initialised above.
        if let Some(interop) = unsafe { &(*object).interop } {
            interop.wait(&device.context)?;
        }
        if action == DESTROY {
            // SAFETY: libgomp frees the object next, so no other thread uses it.
            unsafe { (*object).interop = None };
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_interop_int(
    object: &Object,
    property: c_int,
    code: Option<&mut c_int>,
) -> isize {
    object.get(property, code, Value::integer).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_interop_ptr(
    object: &Object,
    property: c_int,
    code: Option<&mut c_int>,
) -> usize {
    object.get(property, code, Value::pointer).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_interop_str(
    object: &Object,
    property: c_int,
    code: Option<&mut c_int>,
) -> *const c_char {
    let text = object.get(property, code, Value::text);
    text.map_or(std::ptr::null(), |text| text.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn GOMP_OFFLOAD_get_interop_type_desc(
    object: &Object,
    property: c_int,
) -> *const c_char {
    let name = catch_panic(|| Ok(properties::type_name(property, object.handles())));
    name.map_or(std::ptr::null(), |name| name.as_ptr())
}
