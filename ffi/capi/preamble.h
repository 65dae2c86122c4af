/* liboffmap: device memory for asynchronous offloading.  MIT OR Apache-2.0.
 *
 * Generated from ffi/capi; do not edit.  docs/c-api.md is the manual.
 *
 * Results.  A function that can fail returns an offmap_status, and offmap_last_error says more.
 * Outputs come last and are written only on success.  Pointers must not be null unless the
 * function says so.
 *
 * Handles are integers, and 0 is never one.  A handle that is null, closed, of another kind or from
 * another copy of the library gives OFFMAP_ERROR_HANDLE.  Any thread may use any handle, and may
 * close one that another thread is using.
 *
 * Ownership.  The caller closes each handle that it is given.  offmap keeps no pointer to a struct,
 * a string or host memory after a call returns, unless the function says so.
 *
 * Sized structs.  Zero each struct and set its `size`, for outputs too:
 *     offmap_stats stats = OFFMAP_INIT(offmap_stats);
 * Later releases only add fields, so any header works with any later library.
 *
 * Blocking.  Each function says the longest that it may block:
 *     never               it takes only short locks
 *     in the driver       it makes driver calls, but waits for no work
 *     for room            it waits for earlier work if memory, staging or the driver's queue is full
 *     for the device      it waits for work; the deadline of fini interrupts this and "for room"
 *     until the deadline  it waits for work until the timeout of fini, and under a second more
 *     on files            it reads or writes small files
 *
 * Callbacks.  Inside a driver's own callback, such as a CUDA host function, call only the functions
 * marked "Driver callback: yes".  The others may call the driver, which forbids that.
 *
 * After fork, the child may call only offmap_device_begin_exit, offmap_device_fini, the close functions
 * and the offmap_exit functions.  They leave the parent's device alone.
 */
