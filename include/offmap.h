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

#ifndef OFFMAP_H
#define OFFMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An initialiser for a sized struct. */
#ifdef __cplusplus
#define OFFMAP_INIT(type) ([] { type value = type(); value.size = sizeof value; return value; }())
#else
#define OFFMAP_INIT(type) {.size = sizeof(type)}
#endif

// The major version of this header.
#define OFFMAP_VERSION_MAJOR 0

// The minor version of this header.
#define OFFMAP_VERSION_MINOR 1

// The patch version of this header.
#define OFFMAP_VERSION_PATCH 0

// A timeout that never passes.
#define OFFMAP_FOREVER UINT64_MAX

// For offmap_stream_create: the stream and the driver's default stream wait for each other.
#define OFFMAP_STREAM_BLOCKING 1

// The alignment of every map, in bytes.
#define OFFMAP_ALIGNMENT 256

// For a copy: do not wait for the host side.
//
// An upload from pinned memory then reads it in stream order, and a download to pinned memory
// writes it in stream order. A download to ordinary memory lands inside the first `_wait`, `_poll`
// or `_synchronize` function that finds it complete, a later copy of the same range, or a fini that
// drains before offmap_device_begin_exit. The caller keeps the memory valid until then; after an
// abandon, pinned memory must stay valid for ever. A very large download may wait anyway.
#define OFFMAP_ASYNC 1

// With OFFMAP_ASYNC, for a download to a stack frame: drop the data if the destination has changed
// meanwhile, or if offmap_device_begin_exit is called before it lands.
#define OFFMAP_IF_UNCHANGED 2

// For a copy-out or delete: drop all references, as OpenACC's `finalize` does.
#define OFFMAP_FINALIZE 4

// For offmap_backend.flags: `free` waits for all work on the device, so offmap calls it only while
// every stream is idle.
#define OFFMAP_BACKEND_FREE_WAITS 1

// OFFMAP_OK or an error. The numbers never change, and later releases may add more.
typedef int32_t offmap_status;

// What fini does with the maps that are still active.
typedef uint32_t offmap_fini_policy;

// A setting that is 0 for its default, OFFMAP_ON or OFFMAP_OFF.
typedef uint32_t offmap_switch;

// The settings of a device. A field left at 0 comes from the environment variable named.
typedef struct offmap_config {
  // sizeof(offmap_config).
  size_t size;
  // OFFMAP_FINI.
  offmap_fini_policy fini;
  // OFFMAP_POOL. With OFFMAP_OFF, each map is a driver allocation and is never reused.
  offmap_switch pool;
  // OFFMAP_FINI_TIMEOUT, in milliseconds. OFFMAP_FINI_ABANDON has no use for it.
  uint64_t fini_timeout_ms;
  // OFFMAP_CACHE_LIMIT: the unused bytes that the pool may keep. Give 1 to keep none.
  uint64_t cache_limit;
  // OFFMAP_COPY_THREADS: the threads that share a large copy, at most 64.
  uint64_t copy_threads;
  // OFFMAP_CACHE_TIMEOUT, in milliseconds: how long unused memory is kept, or OFFMAP_FOREVER.
  uint64_t cache_timeout_ms;
  // OFFMAP_MEMORY_LIMIT: the most device memory that the pool may hold, in bytes.
  uint64_t memory_limit;
  // OFFMAP_SPILL: the bytes of host memory that maps may take when the device or the limit is full.
  // The first such map is announced on stderr. A back end made of callbacks does not spill.
  uint64_t spill;
} offmap_config;

// Device memory with its streams. The caller ends the handle with offmap_device_close.
typedef uint64_t offmap_device;

// A device's accounts. Maps count at their size rounded up to OFFMAP_ALIGNMENT.
typedef struct offmap_stats {
  // sizeof(offmap_stats).
  size_t size;
  // Bytes in maps that have not been released.
  uint64_t live_bytes;
  // Bytes in released maps that await the completion of their work.
  uint64_t pending_bytes;
  // Unused bytes in the pool.
  uint64_t cached_bytes;
  // Bytes held from the driver: the sum of the three above.
  uint64_t reserved_bytes;
  // The most that was live at once.
  uint64_t peak_live_bytes;
  // The most that was reserved at once.
  uint64_t peak_reserved_bytes;
  // Maps allocated.
  uint64_t allocations;
  // Maps allocated without a driver allocation.
  uint64_t cache_hits;
  // Segments allocated from the driver.
  uint64_t driver_allocations;
  // Bytes copied from the host.
  uint64_t uploaded_bytes;
  // Bytes copied to the host.
  uint64_t downloaded_bytes;
  // Maps that were allocated in host memory because the device was full. Host memory is counted
  // only in this field and the next four.
  uint64_t spilled_maps;
  // Bytes in such maps that have not been released.
  uint64_t spilled_bytes;
  // The most that was spilled at once.
  uint64_t peak_spilled_bytes;
  // Bytes of pinned host memory held for copies.
  uint64_t staging_bytes;
  // The most that was held for copies at once.
  uint64_t peak_staging_bytes;
} offmap_stats;

// A queue of work on a device. The caller ends the handle with offmap_stream_close.
typedef uint64_t offmap_stream;

// A function of the caller's. It must return: it may not throw or call longjmp.
typedef void (*offmap_callback)(void *user);

// Like offmap_callback, with how the work ended. offmap_last_error describes a failure.
typedef void (*offmap_status_callback)(void *user, offmap_status status);

// A place in a stream's work. The caller ends the handle with offmap_ticket_close.
typedef uint64_t offmap_ticket;

// A block of one device's memory. The caller releases it, or leaves it to fini.
typedef uint64_t offmap_map;

// An address in a device's memory.
typedef uint64_t offmap_address;

// A description of a map.
typedef struct offmap_map_info {
  // sizeof(offmap_map_info).
  size_t size;
  // The map, or 0 if it has been released.
  offmap_map map;
  // Its first byte on the device.
  offmap_address address;
  // The bytes asked for; once released, rounded up to the alignment.
  uint64_t bytes;
} offmap_map_info;

// Sees one map. `active` says whether one of its uses has not completed. `info` is valid during
// the call, in which any function may be called.
typedef void (*offmap_map_visitor)(void *user, const struct offmap_map_info *info, bool active);

// A block of pinned host memory. The caller ends the handle with offmap_pinned_release.
typedef uint64_t offmap_pinned;

// One piece of work on its way into a stream. One thread at a time may use it. The caller ends the
// handle with offmap_operation_finish, even after an error.
typedef uint64_t offmap_operation;

// Where a present host range is on the device.
typedef struct offmap_present {
  // sizeof(offmap_present).
  size_t size;
  // The map that holds it. Name it in operations; only the table can release it.
  offmap_map map;
  // How far into the map the range starts.
  uint64_t offset;
  // The device address of the range's first byte.
  offmap_address address;
  // How many references the entry has.
  uint64_t references;
} offmap_present;

// What a block is used for. Later releases may add more.
typedef uint32_t offmap_block_state;

// A part of a segment, which is one allocation from the driver.
typedef struct offmap_block_info {
  // sizeof(offmap_block_info).
  size_t size;
  // The segment's first byte on the device.
  offmap_address segment_address;
  // The segment's bytes.
  uint64_t segment_bytes;
  // The block's first byte on the device.
  offmap_address address;
  // The block's bytes. For a map, that is its size rounded up to OFFMAP_ALIGNMENT.
  uint64_t bytes;
  // The map if the block is live, and otherwise 0.
  offmap_map map;
  // What the block is used for.
  offmap_block_state state;
  // Whether the segment is host memory that maps have spilled to.
  bool is_spilled;
} offmap_block_info;

// Sees one block. `info` is valid during the call, in which any function may be called.
typedef void (*offmap_block_visitor)(void *user, const struct offmap_block_info *info);

// Is told that `bytes` do not fit, which offmap_last_error describes. It returns true to have the
// allocation tried again.
typedef bool (*offmap_out_of_memory_handler)(void *user, uint64_t bytes);

// What fini found and did.
typedef struct offmap_fini_report {
  // sizeof(offmap_fini_report).
  size_t size;
  // Maps with unfinished uses when fini began: drained + abandoned.
  uint64_t active;
  // Those whose work completed.
  uint64_t drained;
  // Those whose work did not. They are never freed or reused.
  uint64_t abandoned;
  // The bytes of the abandoned maps.
  uint64_t abandoned_bytes;
  // Maps that were idle and had never been released.
  uint64_t never_freed;
  // Their bytes.
  uint64_t never_freed_bytes;
  // Streams whose work was left unfinished. If there are any, do not destroy an adopted stream
  // or context: a driver would wait for that work.
  uint32_t abandoned_streams;
  // The device's fault, or else the error that cut the drain short, or else OFFMAP_OK.
  offmap_status error;
  // One line for a person about the error or the abandoned work; "" if there is neither.
  char summary[512];
} offmap_fini_report;

// A driver, as callbacks. Streams and events are the caller's own values.
//
// Any thread may call any of them, several at once, and never under a lock of offmap's. Each
// returns OFFMAP_OK, OFFMAP_ERROR_FAULT if the whole device has failed, or another status if only
// the call has. Work on a stream completes in the order of submission.
//
// `memory`, `alloc` and `free` are required, and one way to learn of completion: either the five
// event functions, or `notify` and `stream_join`. A call that needs any other function fails with
// OFFMAP_ERROR_UNAVAILABLE if that is null.
typedef struct offmap_backend {
  // sizeof(offmap_backend).
  size_t size;
  // A short name for errors and reports, or null.
  const char *name;
  // The first argument of every function. It stays valid until fini, and every call that
  // overlapped fini, has returned; for ever if fini abandoned work or found a fault.
  void *user;
  // 0 or OFFMAP_BACKEND_FREE_WAITS.
  uint64_t flags;
  // The operations that a stream holds before the driver blocks, or 0. offmap waits before that
  // point, in steps of 128 operations, in a way that fini can interrupt.
  uint64_t queue_depth;
  // Gives the size of the device's memory and the bytes that are free.
  offmap_status (*memory)(void *user, uint64_t *total, uint64_t *available);
  // Allocates a segment aligned to OFFMAP_ALIGNMENT, or returns OFFMAP_ERROR_OUT_OF_MEMORY.
  offmap_status (*alloc)(void *user, uint64_t bytes, offmap_address *address);
  // Frees a whole segment that no work uses.
  offmap_status (*free)(void *user, offmap_address address, uint64_t bytes);
  // Allocates host memory for staging copies. If both of these are null, the heap is used.
  offmap_status (*host_alloc)(void *user, size_t bytes, void **memory);
  // Frees memory from `host_alloc`.
  offmap_status (*host_free)(void *user, void *memory, size_t bytes);
  // Creates a stream. `flags` are those of offmap_stream_create.
  offmap_status (*stream_create)(void *user, uint32_t flags, void **stream);
  // Destroys an idle stream from `stream_create`. The two come together.
  offmap_status (*stream_destroy)(void *user, void *stream);
  // Says, without blocking, whether all the stream's work has completed and its notifications
  // have returned. If this is null, a poll may have to be repeated before it finds that out, and
  // offmap_stream_poll may wait: see there.
  offmap_status (*stream_idle)(void *user, void *stream, bool *idle);
  // Creates an event.
  offmap_status (*event_create)(void *user, void **event);
  // Destroys an event.
  offmap_status (*event_destroy)(void *user, void *event);
  // Points the event at the work submitted to the stream so far.
  offmap_status (*event_record)(void *user, void *event, void *stream);
  // Says, without blocking, whether that work has completed. Any failure counts as a fault.
  offmap_status (*event_done)(void *user, void *event, bool *done);
  // Makes later work on the stream wait for the event.
  offmap_status (*stream_wait)(void *user, void *stream, void *event);
  // Has `done(token)` called once, on any thread, when the work submitted to the stream so far
  // has completed. `done` never blocks and is safe in a driver callback, even after fini. If the
  // work fails, call offmap_device_note_fault first. If `notify` fails, do not call `done`.
  offmap_status (*notify)(void *user, void *stream, offmap_callback done, void *token);
  // Makes later work on the stream wait for the work submitted to `other` so far. As `other`
  // may have been closed by then, an adopted stream stays valid until fini has returned.
  offmap_status (*stream_join)(void *user, void *stream, void *other);
  // Submits a copy from staging memory, which stays valid until the copy completes.
  offmap_status (*upload)(void *user,
                          void *stream,
                          offmap_address to,
                          const void *from,
                          size_t bytes);
  // Submits a copy to staging memory, which stays valid until the copy completes.
  offmap_status (*download)(void *user, void *stream, void *to, offmap_address from, size_t bytes);
  // Submits a copy between two ranges of the device that do not overlap.
  offmap_status (*copy)(void *user,
                        void *stream,
                        offmap_address to,
                        offmap_address from,
                        size_t bytes);
  // Submits the setting of `bytes` bytes to `value`.
  offmap_status (*fill)(void *user, void *stream, offmap_address to, uint8_t value, size_t bytes);
  // The driver's words for the failure that this thread has just returned. offmap copies them.
  // It may be null, or return null.
  const char *(*error_text)(void *user);
} offmap_backend;

// One plugin's report on its devices, which it knows by index. The caller delivers it, and ends
// the handle, with offmap_report_close.
typedef uint64_t offmap_report;

// One of the OFFMAP_EXIT_* questions for offmap_exit_query.
typedef uint32_t offmap_exit_question;

// Success.
#define OFFMAP_OK 0

// An argument makes no sense, such as a null pointer.
#define OFFMAP_ERROR_ARGUMENT 1

// A handle or map is null, closed, of another kind, or from another device or copy of the library.
#define OFFMAP_ERROR_HANDLE 2

// The request does not fit, even after collecting, waiting and trimming.
#define OFFMAP_ERROR_OUT_OF_MEMORY 3

// An access reaches past the size that the map was allocated with.
#define OFFMAP_ERROR_OUT_OF_BOUNDS 4

// No entry of the present table holds the host range, or no untracked map holds the address.
#define OFFMAP_ERROR_NOT_PRESENT 5

// The host range overlaps an entry of the present table without lying inside it.
#define OFFMAP_ERROR_PARTIAL_OVERLAP 6

// Fini has begun, and the device takes no more work.
#define OFFMAP_ERROR_CLOSED 7

// The deadline of fini passed during a wait. The work may still be running.
#define OFFMAP_ERROR_INTERRUPTED 8

// Work on the device failed. Nothing completes after this; only fini is left to do.
#define OFFMAP_ERROR_FAULT 9

// A driver call failed, and the device is still usable.
#define OFFMAP_ERROR_DRIVER 10

// The driver, the device or the feature is not there.
#define OFFMAP_ERROR_UNAVAILABLE 11

// An OFFMAP_* environment variable has a value that cannot be read.
#define OFFMAP_ERROR_SETTING 12

// There are 2^24 - 1 open handles of one kind.
#define OFFMAP_ERROR_LIMIT 13

// A defect in offmap. Please report it.
#define OFFMAP_ERROR_INTERNAL 14

// The device's own policy and timeout. Those default to OFFMAP_FINI and OFFMAP_FINI_TIMEOUT.
#define OFFMAP_FINI_DEFAULT 0

// Wait for their work until the timeout, then abandon what is left.
#define OFFMAP_FINI_DRAIN 1

// Do not wait. Their memory is never freed or reused.
#define OFFMAP_FINI_ABANDON 2

// On.
#define OFFMAP_ON 1

// Off.
#define OFFMAP_OFF 2

// In place of a map in a copy or fill: the offset is a device address. The access is neither
// checked nor recorded, so the memory must stay valid until it completes. An untracked map does.
#define OFFMAP_BY_ADDRESS UINT64_MAX

// Nothing: the block is cached.
#define OFFMAP_BLOCK_FREE 0

// A map that has not been released.
#define OFFMAP_BLOCK_LIVE 1

// A released map that awaits the completion of its work.
#define OFFMAP_BLOCK_PENDING 2

// Is some thread exiting?
#define OFFMAP_EXIT_BEGUN 1

// Is the drain at exit over?
#define OFFMAP_EXIT_DRAINED 2

// Is another thread exiting? If so, report no failure to libgomp, which would call exit again.
#define OFFMAP_EXIT_BY_OTHER_THREAD 3

// Is this a child that was forked after offmap_exit_install? It must leave the devices alone.
#define OFFMAP_EXIT_FORKED 4

// Has this thread called offmap_exit_enter, and left again as often?
#define OFFMAP_EXIT_THREAD_IN_PROGRAM 5

// Is any other thread between offmap_exit_enter and offmap_exit_leave?
#define OFFMAP_EXIT_OTHERS_IN_PLUGIN 6

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version: major * 1000000 + minor * 1000 + patch.
//
// Blocks: never. Driver callback: yes.
uint32_t offmap_version(void);

// A few words for any status. The string is static.
//
// Blocks: never. Driver callback: yes.
const char *offmap_status_text(offmap_status status);

// What failed in this thread's latest failed call, on what, and what to do; "" if none has failed.
// The string belongs to the thread, and its next failed call overwrites it.
//
// Blocks: never. Driver callback: yes.
const char *offmap_last_error(void);

// Opens a device made of the host: `capacity` bytes apart from the program's memory, and a thread
// for each stream. Its addresses are pointers. `config` may be null.
//
// Blocks: never.
offmap_status offmap_device_open_host(uint64_t capacity,
                                      const struct offmap_config *config,
                                      offmap_device *device);

// Opens an NVIDIA GPU in its primary context. libcuda.so.1 is loaded now; without it or the GPU,
// the status is OFFMAP_ERROR_UNAVAILABLE. `config` may be null.
//
// Blocks: in the driver.
offmap_status offmap_device_open_cuda(uint32_t ordinal,
                                      const struct offmap_config *config,
                                      offmap_device *device);

// Opens a device in the caller's CUcontext, which the caller keeps alive until fini, and every
// call that overlapped fini, has returned. Every call leaves the thread's current context as it
// found it. `config` may be null.
//
// Blocks: in the driver.
offmap_status offmap_device_adopt_cuda(void *context,
                                       const struct offmap_config *config,
                                       offmap_device *device);

// Opens an AMD GPU through HIP. Unless the library was built with the `hip` feature, the status is
// OFFMAP_ERROR_UNAVAILABLE. `config` may be null.
//
// Blocks: in the driver.
offmap_status offmap_device_open_hip(uint32_t ordinal,
                                     const struct offmap_config *config,
                                     offmap_device *device);

// Finalises the device with its own policy, unless that has been done, and ends the handle.
// Its streams and tickets must still be closed, before or after.
//
// Blocks: until the deadline. Runs deferred callbacks.
offmap_status offmap_device_close(offmap_device device);

// Gives the settings in force. `cache_limit` and `copy_threads` stay 0 if nothing set them.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_device_config(offmap_device device, struct offmap_config *config);

// Collects, and gives the accounts. It works after a fault and after fini.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_device_stats(offmap_device device, struct offmap_stats *stats);

// Gives the size of the device's memory, and that of the largest map which it has room for. That
// counts the cache, respects the memory limit and leaves out spilling. Either output may be null.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_device_memory(offmap_device device, uint64_t *total, uint64_t *available);

// Waits for all work on all streams, and collects.
//
// Blocks: for the device. Runs deferred callbacks.
offmap_status offmap_device_synchronize(offmap_device device);

// Reclaims the maps whose work has completed. Other calls do this as they need to.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_device_collect(offmap_device device);

// Gives cached memory back to the driver until at most `keep` bytes are left, as far as whole
// segments allow. Pinned host memory is trimmed likewise.
//
// Blocks: for the device. Runs deferred callbacks.
offmap_status offmap_device_trim(offmap_device device, uint64_t keep);

// Fails with OFFMAP_ERROR_FAULT if a fault has been seen. It asks no driver.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_device_check(offmap_device device);

// Tells the device of a fault that the caller met itself, with the driver's code and words. Only
// the first fault is kept. Waits end with it, and fini abandons the active maps.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_device_note_fault(offmap_device device, int32_t code, const char *message);

// Creates a stream. `name`, which may be null, stands for it in errors and reports. `flags` is 0
// or OFFMAP_STREAM_BLOCKING.
//
// Blocks: in the driver.
offmap_status offmap_stream_create(offmap_device device,
                                   const char *name,
                                   uint32_t flags,
                                   offmap_stream *stream);

// Tracks a stream of the caller's, such as a CUstream, with all the work that it carries. The
// caller keeps it valid until offmap_stream_close or fini has returned, and destroys it. `name`
// may be null.
//
// Blocks: never.
offmap_status offmap_stream_adopt(offmap_device device,
                                  void *raw,
                                  const char *name,
                                  offmap_stream *stream);

// Gives a new handle to the driver's default stream. Only CUDA and HIP have one.
//
// Blocks: never.
offmap_status offmap_stream_default(offmap_device device, offmap_stream *stream);

// Ends the handle. The stream's work goes on, and its maps are reclaimed as usual. An adopted
// stream must also outlast any call or operation that is still using the handle.
//
// Blocks: in the driver.
offmap_status offmap_stream_close(offmap_stream stream);

// Gives the driver's stream, valid until offmap_stream_close or fini. From now on, waits, polls
// and fini take account of work that the caller submits to it directly.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_stream_raw(offmap_stream stream, void **raw);

// Waits for all work submitted so far. Afterwards its downloads have landed.
//
// Blocks: for the device. Runs deferred callbacks.
offmap_status offmap_stream_synchronize(offmap_stream stream);

// Says whether all work submitted so far has completed. If so, it has the effects of a wait.
//
// On a back end without `stream_idle`, only a new event shows that an adopted or exposed stream is
// idle, and this waits up to 10 ms for it. If events are slower than that, poll one ticket instead.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_stream_poll(offmap_stream stream, bool *done);

// Makes later work on `stream` wait for all work submitted to `other` so far.
//
// Blocks: for room.
offmap_status offmap_stream_wait_for(offmap_stream stream, offmap_stream other);

// Calls `callback(user)` some time after the work submitted so far has completed. This costs the
// device nothing. The callback runs inside a later call that is marked "Runs deferred callbacks".
// A device's callbacks run one at a time, under no lock, and may call anything. An allocation that
// is short of memory waits for them. After a fault or an abandon they never run.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_stream_defer(offmap_stream stream, offmap_callback callback, void *user);

// Calls `callback` on a thread of offmap's as soon as the work submitted so far has completed or
// the device has faulted. The callback should not block. After an abandon it never runs.
//
// Blocks: in the driver.
offmap_status offmap_stream_notify(offmap_stream stream,
                                   offmap_status_callback callback,
                                   void *user);

// Gives a new ticket for all work submitted so far.
//
// Blocks: never.
offmap_status offmap_stream_ticket(offmap_stream stream, offmap_ticket *ticket);

// Waits for the ticket's work. Afterwards its downloads have landed.
//
// Blocks: for the device. Runs deferred callbacks.
offmap_status offmap_ticket_wait(offmap_ticket ticket);

// Waits for the ticket's work for at most `timeout_ms`, and says whether it has completed.
//
// Blocks: for the device. Runs deferred callbacks.
offmap_status offmap_ticket_wait_timeout(offmap_ticket ticket, uint64_t timeout_ms, bool *done);

// Says whether the ticket's work has completed. If so, it has the effects of a wait.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_ticket_poll(offmap_ticket ticket, bool *done);

// Ends the handle. The work goes on.
//
// Blocks: in the driver.
offmap_status offmap_ticket_close(offmap_ticket ticket);

// Allocates a map for use on this stream, where it may take over a block that earlier work still
// uses. Operations on other streams that name the map are ordered after that work. This is the
// fastest way to allocate. The contents are unspecified. `bytes` may be 0, and `address` null.
//
// Blocks: for room. Runs deferred callbacks.
offmap_status offmap_stream_alloc(offmap_stream stream,
                                  uint64_t bytes,
                                  offmap_map *map,
                                  offmap_address *address);

// Like offmap_stream_alloc, but never waits for the device or for other processes, and never spills.
// Where that would be needed, the status is OFFMAP_ERROR_OUT_OF_MEMORY.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_stream_try_alloc(offmap_stream stream,
                                      uint64_t bytes,
                                      offmap_map *map,
                                      offmap_address *address);

// Releases a map. Its memory is reused after its named uses, and after all that has been submitted
// to this stream by any means. Once fini has begun, this succeeds and does nothing.
//
// Blocks: in the driver.
offmap_status offmap_stream_release(offmap_stream stream, offmap_map map);

// Allocates a map that is ready on every stream, and whose uses will all be named in copies and
// operations. `bytes` may be 0, and `address` null.
//
// Blocks: for room. Runs deferred callbacks.
offmap_status offmap_map_alloc(offmap_device device,
                               uint64_t bytes,
                               offmap_map *map,
                               offmap_address *address);

// Allocates a map that any stream may use without saying so, as libgomp's are. Once released, it
// waits for everything submitted to the device until then. `bytes` may be 0, and `address` null.
//
// Blocks: for room. Runs deferred callbacks.
offmap_status offmap_map_alloc_untracked(offmap_device device,
                                         uint64_t bytes,
                                         offmap_map *map,
                                         offmap_address *address);

// Releases a map. Its memory is reused once its uses have completed. Once fini has begun, this
// succeeds and does nothing.
//
// Blocks: in the driver.
offmap_status offmap_map_release(offmap_device device, offmap_map map);

// Describes a map that has not been released.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_map_describe(offmap_device device,
                                  offmap_map map,
                                  struct offmap_map_info *info);

// Describes the live untracked map that holds `address`, in its bytes or in the padding after
// them. If none does, the status is OFFMAP_ERROR_NOT_PRESENT.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_map_find(offmap_device device,
                              offmap_address address,
                              struct offmap_map_info *info);

// Says whether `address` lies in memory that the pool holds, in a map or not. After
// offmap_map_find has failed, this tells a released address from a foreign one.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_device_owns(offmap_device device, offmap_address address, bool *owns);

// Collects, and then shows `visit` each map that is live or active. An untracked map is active
// while any stream is busy.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_map_list(offmap_device device, offmap_map_visitor visit, void *user);

// Allocates a launch's argument block on the stream and uploads `data` to it. `data` has been read
// when this returns. Launch on the driver's stream with `*address`, then call offmap_args_pop.
//
// Blocks: for room. Runs deferred callbacks.
offmap_status offmap_args_push(offmap_stream stream,
                               const void *data,
                               size_t bytes,
                               offmap_map *map,
                               offmap_address *address);

// Has the argument block popped when all that has been submitted to the stream completes. The
// caller no longer owns it. Call this even if the launch failed.
//
// Blocks: in the driver.
offmap_status offmap_args_pop(offmap_stream stream, offmap_map map);

// Submits a copy to the device. With `flags` 0, `from` has been read when this returns. `flags`
// may be OFFMAP_ASYNC.
//
// Blocks: for room, and for an earlier download to the same host range.
offmap_status offmap_stream_upload(offmap_stream stream,
                                   offmap_map to,
                                   uint64_t to_offset,
                                   const void *from,
                                   size_t bytes,
                                   uint32_t flags);

// Copies from the device after the stream's earlier work. With `flags` 0, the data has arrived
// when this returns. `flags` may be OFFMAP_ASYNC, alone or with OFFMAP_IF_UNCHANGED.
//
// Blocks: for the device; with OFFMAP_ASYNC, for room.
offmap_status offmap_stream_download(offmap_stream stream,
                                     void *to,
                                     offmap_map from,
                                     uint64_t from_offset,
                                     size_t bytes,
                                     uint32_t flags);

// Submits a copy within the device. The two ranges must not overlap.
//
// Blocks: for room.
offmap_status offmap_stream_copy(offmap_stream stream,
                                 offmap_map to,
                                 uint64_t to_offset,
                                 offmap_map from,
                                 uint64_t from_offset,
                                 size_t bytes);

// Submits the setting of `bytes` bytes to `value`.
//
// Blocks: for room.
offmap_status offmap_stream_fill(offmap_stream stream,
                                 offmap_map to,
                                 uint64_t to_offset,
                                 uint8_t value,
                                 size_t bytes);

// Allocates zeroed, pinned host memory from a pool that the device keeps. The device copies to and
// from it directly, in stream order. `*host` is aligned to 16 bytes, and stays valid until the
// release, also after fini. `bytes` may be 0.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_pinned_alloc(offmap_device device,
                                  size_t bytes,
                                  offmap_pinned *pinned,
                                  void **host);

// Ends the handle. The memory is reused once all that has been submitted to `stream` has
// completed, so copies there may still be in flight. Order copies on other streams first, with
// offmap_stream_wait_for. After a fault, or once fini has begun, this only ends the handle.
//
// Blocks: for room.
offmap_status offmap_pinned_release(offmap_stream stream, offmap_pinned pinned);

// Starts an operation. Name the maps that it uses, give the work to the driver on `*raw`, and
// finish it. No lock is held meanwhile, but fini waits for it, so keep it short. `raw` may be
// null.
//
// Blocks: for room.
offmap_status offmap_operation_begin(offmap_stream stream, offmap_operation *operation, void **raw);

// Names a map that the work reads. The work is ordered after the map's last write on any stream.
// `address` may be null.
//
// Blocks: in the driver.
offmap_status offmap_operation_read(offmap_operation operation,
                                    offmap_map map,
                                    offmap_address *address);

// Names a map that the work may write. The work is ordered after all the map's uses on any stream.
// `address` may be null.
//
// Blocks: in the driver.
offmap_status offmap_operation_write(offmap_operation operation,
                                     offmap_map map,
                                     offmap_address *address);

// Orders the work after a ticket of any stream of the same device.
//
// Blocks: in the driver.
offmap_status offmap_operation_after(offmap_operation operation, offmap_ticket ticket);

// Submits `kernel(user)` as the work, on the stream's thread. Only a host device does this.
//
// Blocks: never.
offmap_status offmap_operation_run(offmap_operation operation, offmap_callback kernel, void *user);

// Ends the operation and its handle, once the driver has the work. `label` names the work in
// faults and in the report of fini. `*ticket` is a new handle. Either may be null.
//
// Blocks: in the driver.
offmap_status offmap_operation_finish(offmap_operation operation,
                                      const char *label,
                                      offmap_ticket *ticket);

// Adds a reference to the host range. If it was not present, allocates and uploads it. `host` has
// been read when this returns. `present` may be null. As in OpenACC, an empty range never gains or
// drops a reference.
//
// Blocks: for room. Runs deferred callbacks.
offmap_status offmap_present_copyin(offmap_stream stream,
                                    const void *host,
                                    size_t bytes,
                                    struct offmap_present *present);

// Adds a reference to the host range. If it was not present, allocates it. `host` is not read.
// `present` may be null.
//
// Blocks: for room. Runs deferred callbacks.
offmap_status offmap_present_create(offmap_stream stream,
                                    const void *host,
                                    size_t bytes,
                                    struct offmap_present *present);

// Looks up a host range, which may lie anywhere inside an entry. With `bytes` 0 it looks up the
// address. `present` may be null.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_present_lookup(offmap_device device,
                                    const void *host,
                                    size_t bytes,
                                    struct offmap_present *present);

// Drops a reference to the host range. If none is left, downloads the range and releases its map.
// A range that is not present is left alone. `flags` are those of offmap_stream_download, and
// OFFMAP_FINALIZE.
//
// Blocks: for the device; with OFFMAP_ASYNC, for room. Runs deferred callbacks.
offmap_status offmap_present_copyout(offmap_stream stream,
                                     void *host,
                                     size_t bytes,
                                     uint32_t flags);

// Drops a reference to the host range. If none is left, releases its map. A range that is not
// present is left alone. `flags` is 0 or OFFMAP_FINALIZE.
//
// Blocks: in the driver.
offmap_status offmap_present_delete(offmap_stream stream,
                                    const void *host,
                                    size_t bytes,
                                    uint32_t flags);

// Uploads a range that is present. `host` has been read when this returns.
//
// Blocks: for room, and for an earlier download to the same host range.
offmap_status offmap_present_update_device(offmap_stream stream, const void *host, size_t bytes);

// Downloads a range that is present. `flags` are those of offmap_stream_download.
//
// Blocks: for the device; with OFFMAP_ASYNC, for room. Runs deferred callbacks.
offmap_status offmap_present_update_host(offmap_stream stream,
                                         void *host,
                                         size_t bytes,
                                         uint32_t flags);

// Collects, and then shows `visit` every block of the pool: segment by segment, and in order of
// address within each. The blocks of a segment cover it.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_device_snapshot(offmap_device device, offmap_block_visitor visit, void *user);

// Starts the peaks in offmap_stats again from the present figures.
//
// Blocks: never. Driver callback: yes.
offmap_status offmap_device_reset_peaks(offmap_device device);

// Has `handler` called before an allocation on the device fails for lack of memory, in place of any
// earlier handler. It may release maps and return true, as often as it likes. It runs on the thread
// that allocates, under no lock, and may call anything. It is not called for an allocation of its
// own, nor by offmap_stream_try_alloc. `handler` may be null. offmap keeps `user` until fini or the
// next call of this function, and a handler that is running by then may still use it.
//
// Blocks: never.
offmap_status offmap_device_on_out_of_memory(offmap_device device,
                                             offmap_out_of_memory_handler handler,
                                             void *user);

// Starts the deadline of fini ahead of fini itself, from an exit handler. The device stays open.
// At the deadline, every other thread's wait ends with OFFMAP_ERROR_INTERRUPTED. The report of
// fini counts the maps that are active now, and fini writes to none of the caller's memory.
// `timeout_ms` is read only with OFFMAP_FINI_DRAIN.
//
// Blocks: in the driver. Runs deferred callbacks.
offmap_status offmap_device_begin_exit(offmap_device device,
                                       offmap_fini_policy policy,
                                       uint64_t timeout_ms);

// Waits for all work so far, but not past the deadline of offmap_device_begin_exit. No download
// lands.
//
// Blocks: until the deadline.
offmap_status offmap_device_drain(offmap_device device);

// Drains or abandons the active maps, and frees everything; if any work is left unfinished, it
// frees nothing. It succeeds either way, and `report`, which may be null, tells which.
// `timeout_ms` is read only with OFFMAP_FINI_DRAIN.
//
// It may be called again, from any thread or from a deferred callback, and gives the same report.
// In a forked child it does nothing. Handles stay valid: releases succeed, and calls that need the
// device fail with OFFMAP_ERROR_CLOSED.
//
// Blocks: until the deadline. Runs deferred callbacks.
offmap_status offmap_device_fini(offmap_device device,
                                 offmap_fini_policy policy,
                                 uint64_t timeout_ms,
                                 struct offmap_fini_report *report);

// Opens a device over the caller's back end. The struct and its name are copied. `config` may be
// null.
//
// Blocks: in the driver.
offmap_status offmap_device_open_backend(const struct offmap_backend *backend,
                                         const struct offmap_config *config,
                                         offmap_device *device);

// Starts a report for the back end called `backend`. `*wanted` says whether the environment asks
// for one; if not, nothing is ever written. `wanted` may be null.
//
// Blocks: on files.
offmap_status offmap_report_open(const char *backend, offmap_report *report, bool *wanted);

// Records that device `index`, whose product name is `name`, has started. If the process is killed
// before offmap_report_end_device, `offmap run` reports it as incomplete. `name` may be null.
//
// Blocks: on files.
offmap_status offmap_report_begin_device(offmap_report report, uint32_t index, const char *name);

// Adds launches of the kernel whose name in the image is `symbol`.
//
// Blocks: never.
offmap_status offmap_report_add_launches(offmap_report report,
                                         uint32_t index,
                                         const char *symbol,
                                         uint64_t launches);

// Adds the bytes of copies that offmap does not count: those that it did not make, and all those
// within the device.
//
// Blocks: never.
offmap_status offmap_report_add_copies(offmap_report report,
                                       uint32_t index,
                                       uint64_t uploaded,
                                       uint64_t downloaded,
                                       uint64_t within);

// Adds a finding for `--check`: the program never waited for the last `operations` kernels and
// copies on `queue`, which counts from 1. `symbol` is the last such kernel, or null.
//
// Blocks: never.
offmap_status offmap_report_add_unwaited(offmap_report report,
                                         uint32_t index,
                                         uint32_t queue,
                                         const char *symbol,
                                         uint64_t operations);

// Counts a kernel on `queue`, or a copy if `symbol` is null. offmap_report_end_device adds a
// finding for each queue with work that no offmap_report_wait has covered.
//
// Blocks: never.
offmap_status offmap_report_submit(offmap_report report,
                                   uint32_t index,
                                   uint32_t queue,
                                   const char *symbol);

// Records that the queue `later` waits, on the device, for the work of `earlier` so far.
//
// Blocks: never.
offmap_status offmap_report_join(offmap_report report,
                                 uint32_t index,
                                 uint32_t earlier,
                                 uint32_t later);

// Records that the program has waited for the work of `queue` so far, and so for all that it joined.
//
// Blocks: never.
offmap_status offmap_report_wait(offmap_report report,
                                 uint32_t index,
                                 uint32_t queue);

// Adds the accounts of `device` and the outcome of its fini, which this runs if the caller has not.
// Call it each time that device `index` shuts down.
//
// Blocks: on files, and until the deadline.
offmap_status offmap_report_end_device(offmap_report report, uint32_t index, offmap_device device);

// Delivers the report to `offmap run`, or else as OFFMAP_REPORT and OFFMAP_CHECK say, and ends the
// handle. A failure to write is printed on stderr. A forked child delivers nothing.
//
// Blocks: on files.
offmap_status offmap_report_close(offmap_report report);

// Prepares for an exit that begins before a device has started. Call it in the first
// GOMP_OFFLOAD_get_num_devices, after offmap_exit_enter and before starting the driver.
// If another thread is exiting, the calling thread ends here.
//
// Blocks: never, unless another thread is exiting.
void offmap_exit_watch(void);

// Follows offmap_exit_watch, once the driver has counted the devices or has failed to start. A
// plugin with no device then leaves the exit to other plugins.
//
// Blocks: as offmap_exit_watch does.
void offmap_exit_counted(size_t devices);

// Call it when GOMP_OFFLOAD_init_device is about to fail. The cause may be another thread's exit,
// which has shut the driver down and has not reached offmap's handler yet. This waits for that, so
// that libgomp's answer to the failure cannot change the exit status.
//
// Blocks: for up to half a second.
void offmap_exit_start_failed(void);

// Puts the handler of offmap_exit_install ahead of those registered since. Call it once, after the
// first link. CUDA's driver loads its compiler then, and that compiler's exit handlers would
// otherwise crash a thread that is linking.
//
// Blocks: never.
void offmap_exit_register_again(void);

// Has `drain` called at exit, before libgomp finalises the devices. It gets the exit status if
// that is known, and otherwise 0. It calls offmap_device_begin_exit for each open device, and then
// offmap_device_drain for each whose policy is to drain. offmap then waits for the other threads
// to leave libgomp. Call this once, at the start of the first GOMP_OFFLOAD_init_device. A drain or
// a fini that lasts well past OFFMAP_FINI_TIMEOUT is skipped.
//
// Blocks: never.
offmap_status offmap_exit_install(void (*drain)(void *user, int status), void *user);

// Has `fini(user)` called at exit if libgomp is stuck on one of its locks, and so cannot finalise
// the devices. It finalises those that are still open, and delivers the report. This is optional.
//
// Blocks: never.
offmap_status offmap_exit_install_fini(offmap_callback fini, void *user);

// Drains now if the process is exiting and the exit handler is going to run too late, as it does
// when a library's constructor started the device. Call it just after offmap_exit_enter in
// GOMP_OFFLOAD_unload_image and GOMP_OFFLOAD_fini_device.
//
// Blocks: until the deadline.
void offmap_exit_catch_up(void);

// Answers one question about the end of the process. An unknown question gives false.
//
// Blocks: never. Driver callback: yes.
bool offmap_exit_query(offmap_exit_question question);

// Marks this thread as inside the plugin until offmap_exit_leave, so that exit waits for it to
// leave libgomp. Put the pair round each entry point. Pairs may nest.
//
// Blocks: never.
void offmap_exit_enter(void);

// Ends this thread's latest offmap_exit_enter.
//
// Blocks: never.
void offmap_exit_leave(void);

// Ends the calling thread if another is exiting, and otherwise returns. Nothing unwinds, but the
// thread can be joined. Call it before and after a launch, where libgomp holds no lock.
//
// Blocks: never, unless another thread is exiting.
void offmap_exit_stop_thread(void);

// Exits with status 1, or only ends the calling thread if another is exiting. It is for an entry
// point that has no way to report a failure, and in which libgomp holds no lock.
//
// Blocks: for ever.
void offmap_exit_fail_now(void);

// Calls `print(user)` the first time that any thread announces the fault of this device. Other
// threads wait for it. `print` may be null if the fault has been printed some other way.
//
// Set `waited` if the program has waited for the work: an exit status of 0 then becomes 1. Such a
// call does nothing while another thread is exiting.
//
// Blocks: while another thread prints.
offmap_status offmap_exit_announce_fault(offmap_device device,
                                         bool waited,
                                         offmap_callback print,
                                         void *user);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* OFFMAP_H */
