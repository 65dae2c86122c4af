/* Blocks and copies. */
#include "device.h"

/* `alloc` gives this address when a null would make libgomp exit at the wrong moment. It lies outside
   any address space, and every use of the device fails by then. */
#define NO_BLOCK ((void *)(1ull << 62))

void *GOMP_OFFLOAD_alloc(int index, size_t bytes) {
  ENTER;
  struct device *device = &devices[index];
  offmap_map map;
  offmap_address address;
  if (!bytes) return NULL;
  if (!is_usable(device)) return other_thread_is_exiting() ? NO_BLOCK : NULL;
  offmap_status status = offmap_map_alloc_untracked(device->handle, bytes, &map, &address);
  if (status) return queued(device, status) ? NO_BLOCK : NULL;
  return (void *)address;
}

bool GOMP_OFFLOAD_free(int index, void *block) {
  struct device *device = &devices[index];
  if (!block || block == NO_BLOCK || is_forked_child() || !device->open) return true;
  ENTER;
  offmap_map_info info = OFFMAP_INIT(offmap_map_info);
  if (!offmap_map_find(device->handle, (uintptr_t)block, &info) && info.address == (uintptr_t)block)
    return queued(device, offmap_map_release(device->handle, info.map));
  if (other_thread_is_exiting()) return true;
  GOMP_PLUGIN_error("invalid device address");
  return false;
}

/* Checks a copy against its block. An address in no block may be that of a variable in an image. */
static bool fits(struct device *device, const void *address, size_t bytes) {
  offmap_map_info info = OFFMAP_INIT(offmap_map_info);
  if (offmap_map_find(device->handle, (uintptr_t)address, &info)) return true;
  uint64_t offset = (uintptr_t)address - info.address;
  if (offset <= info.bytes && bytes <= info.bytes - offset) return true;
  GOMP_PLUGIN_error("invalid size");
  return false;
}

enum direction { UPLOAD, DOWNLOAD, WITHIN };

/* With no flags, an upload has read the host's memory and a download has written it on return. */
static offmap_status submit(offmap_stream stream, enum direction direction, void *to, const void *from, size_t bytes) {
  switch (direction) {
  case UPLOAD: return offmap_stream_upload(stream, OFFMAP_BY_ADDRESS, (uintptr_t)to, from, bytes, 0);
  case DOWNLOAD: return offmap_stream_download(stream, to, OFFMAP_BY_ADDRESS, (uintptr_t)from, bytes, 0);
  default: return offmap_stream_copy(stream, OFFMAP_BY_ADDRESS, (uintptr_t)to, OFFMAP_BY_ADDRESS, (uintptr_t)from, bytes);
  }
}

static bool copy(struct queue *queue, enum direction direction, void *to, const void *from, size_t bytes) {
  ENTER;
  struct device *device = queue->device;
  if (!is_usable(device)) return other_thread_is_exiting();
  if (direction != DOWNLOAD && !fits(device, to, bytes)) return false;
  if (direction != UPLOAD && !fits(device, from, bytes)) return false;
  offmap_status status = submit(queue->stream, direction, to, from, bytes);
  if (report && direction == WITHIN) offmap_report_add_copies(report, device->index, 0, 0, bytes);
  if (queue == &device->synchronous) return waited(device, status);
  if (report) offmap_report_submit(report, device->index, queue->number, NULL);
  return queued(device, status);
}

bool GOMP_OFFLOAD_host2dev(int index, void *to, const void *from, size_t bytes) {
  return copy(&devices[index].synchronous, UPLOAD, to, from, bytes);
}

bool GOMP_OFFLOAD_dev2host(int index, void *to, const void *from, size_t bytes) {
  return copy(&devices[index].synchronous, DOWNLOAD, to, from, bytes);
}

bool GOMP_OFFLOAD_dev2dev(int index, void *to, const void *from, size_t bytes) {
  return copy(&devices[index].synchronous, WITHIN, to, from, bytes);
}

bool GOMP_OFFLOAD_openacc_async_host2dev(int index, void *to, const void *from, size_t bytes, struct queue *queue) {
  (void)index;
  return copy(queue, UPLOAD, to, from, bytes);
}

bool GOMP_OFFLOAD_openacc_async_dev2host(int index, void *to, const void *from, size_t bytes, struct queue *queue) {
  (void)index;
  return copy(queue, DOWNLOAD, to, from, bytes);
}
