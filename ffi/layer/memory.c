/* Blocks and copies. libgomp names no queue when it allocates or frees, so its blocks are untracked
   maps, which are found by their addresses. */
#include <pthread.h>

#include "device.h"
#include "entry.h"
#include "gomp.h"
#include "nvptx.h"
#include "profile.h"
#include "queue.h"
#include "report.h"

/* While another thread is exiting, a null from `alloc` would make libgomp call exit again, so a
   failure gives this address instead. It lies outside any address space. */
#define NO_BLOCK ((void *)(1ull << 62))

void *GOMP_OFFLOAD_alloc(int index, size_t bytes) {
  ENTER;
  struct device *device = device_if_open(index);
  offmap_map map;
  offmap_address address;
  /* The stock nvptx plugin has no empty blocks. */
  if (!bytes && !stock.is_gcn) return NULL;
  if (!device) return other_thread_is_exiting() ? NO_BLOCK : NULL;
  if (!stock.is_gcn) {
    nvptx_attach_thread(device);
    nvptx_release_own_memory(device, false);
  }
  offmap_status status = offmap_map_alloc_untracked(device->handle, bytes, &map, &address);
  if (status == OFFMAP_ERROR_OUT_OF_MEMORY && !stock.is_gcn) {
    nvptx_release_own_memory(device, true);
    status = offmap_map_alloc_untracked(device->handle, bytes, &map, &address);
  }
  if (status) return device_waited(device, status) ? NO_BLOCK : NULL;
  profile_alloc((void *)address, bytes);
  return (void *)address;
}

/* The stock gcn plugin ignores the device that `free` names, so a program may free a block while
   another device is current. */
static struct device *device_to_free_on(int index, void *block) {
  bool owns;
  if (stock.is_gcn && device_count > 1)
    FOR_EACH_OPEN(device)
      if (!offmap_device_owns(device->handle, (uintptr_t)block, &owns) && owns) return device;
  return &devices[index];
}

bool GOMP_OFFLOAD_free(int index, void *block) {
  if (!block || block == NO_BLOCK || is_forked_child()) return true;
  ENTER;
  struct device *device = device_to_free_on(index, block);
  /* Fini has already dealt with every block. */
  if (!device->open) return true;
  offmap_map_info info = OFFMAP_INIT(offmap_map_info);
  offmap_status status = offmap_map_find(device->handle, (uintptr_t)block, &info);
  if (status || info.address != (uintptr_t)block) {
    bool pooled;
    if (other_thread_is_exiting()) return true;
    /* The stock plugins also free memory that the program got from the driver. */
    if (!offmap_device_owns(device->handle, (uintptr_t)block, &pooled) && !pooled)
      return stock.free(index, block);
    gomp.error("invalid device address");
    return false;
  }
  status = offmap_map_release(device->handle, info.map);
  if (status) return device_waited(device, status);
  if (queue_in_callback) return true;
  if (!stock.is_gcn) nvptx_attach_thread(device);
  profile_free(block);
  /* With the pool off, a free waits for the device as the stock nvptx plugin's does. */
  if (!stock.is_gcn && device->config.pool == OFFMAP_OFF)
    return device_queued(device, offmap_device_trim(device->handle, 0));
  return true;
}

property GOMP_OFFLOAD_openacc_get_property(int index, int which) {
  if (is_forked_child()) return stock.openacc_get_property(index, which);
  ENTER;
  /* The stock plugins know nothing of a closed device either, but would call the driver. */
  if (index < 0 || index >= device_count || !devices[index].open) return 0;
  uint64_t available;
  /* The pool's unused memory counts as free. On gcn the stock plugin answers 0, for "unknown". */
  if (!stock.is_gcn && which == PROPERTY_FREE_MEMORY &&
      !offmap_device_memory(devices[index].handle, NULL, &available))
    return available;
  return stock.openacc_get_property(index, which);
}

enum direction { UPLOAD, DOWNLOAD, WITHIN };

/* Checks a copy against its block. The stock plugin can check it only against the whole segment. */
static bool fits(struct device *device, const void *address, const void *host, size_t bytes) {
  offmap_map_info info = OFFMAP_INIT(offmap_map_info);
  if (!bytes || !host || host == address) return true;
  if (offmap_map_find(device->handle, (uintptr_t)address, &info)) return true;
  uint64_t offset = (uintptr_t)address - info.address;
  if (offset < info.bytes && bytes <= info.bytes - offset) return true;
  gomp.error("invalid size");
  return false;
}

/* Whether the destination is in a frame of this thread, which may be gone when the data comes. */
static bool is_on_stack(const void *address) {
  static _Thread_local uintptr_t low, high;
  pthread_attr_t attributes;
  if (!high && pthread_getattr_np(pthread_self(), &attributes) == 0) {
    void *start;
    size_t size;
    if (pthread_attr_getstack(&attributes, &start, &size) == 0)
      low = (uintptr_t)start, high = low + size;
    pthread_attr_destroy(&attributes);
  }
  return (uintptr_t)address >= low && (uintptr_t)address < high;
}

/* The stock gcn plugin touches host memory when its queue gets to the copy. During a drain at exit
   that memory may be gone, so offmap stages these copies. */
static offmap_status stage(offmap_stream stream, enum direction direction, void *to, const void *from, size_t bytes) {
  if (direction == UPLOAD) return offmap_stream_upload(stream, OFFMAP_BY_ADDRESS, (uintptr_t)to, from, bytes, 0);
  uint32_t when = OFFMAP_ASYNC | (is_on_stack(to) ? OFFMAP_IF_UNCHANGED : 0);
  return offmap_stream_download(stream, to, OFFMAP_BY_ADDRESS, (uintptr_t)from, bytes, when);
}

static bool forward(enum direction direction, COPY, void *on) {
  bool (*now[])(COPY) = {stock.host2dev, stock.dev2host, stock.dev2dev};
  bool (*later[])(COPY, void *) = {stock.openacc_async_host2dev, stock.openacc_async_dev2host, stock.openacc_async_dev2dev};
  return on ? later[direction](index, to, from, bytes, on) : now[direction](index, to, from, bytes);
}

/* `on` is the stock plugin's queue, or null for a synchronous copy. */
static bool copy(enum direction direction, COPY, void *on) {
  ENTER;
  struct device *device = device_if_open(index);
  if (!device) return other_thread_is_exiting();
  if (direction == UPLOAD && !fits(device, to, from, bytes)) return false;
  if (direction == DOWNLOAD && !fits(device, from, to, bytes)) return false;

  offmap_status status = stock.is_gcn || on || direction == WITHIN ? OFFMAP_OK : nvptx_wait_for_queues(device);
  if (status) return device_waited(device, status);

  struct queue *queue = on ? queue_find(on) : NULL;
  bool staged = queue && stock.is_gcn && direction != WITHIN;
  if (queue) queue_before_work(queue);
  bool copied = staged ? device_queued(device, stage(queue->stream, direction, to, from, bytes))
                       : forward(direction, index, to, from, bytes, on);
  if (queue) queue_after_work(queue, NULL);
  /* offmap counts the copies that it stages. */
  if (copied && report && !staged) {
    uint64_t moved[3] = {0};
    moved[direction] = bytes;
    offmap_report_add_copies(report, index, moved[UPLOAD], moved[DOWNLOAD], moved[WITHIN]);
  }
  return copied || other_thread_is_exiting();
}

bool GOMP_OFFLOAD_host2dev(COPY) { return copy(UPLOAD, index, to, from, bytes, NULL); }
bool GOMP_OFFLOAD_dev2host(COPY) { return copy(DOWNLOAD, index, to, from, bytes, NULL); }
bool GOMP_OFFLOAD_dev2dev(COPY) { return copy(WITHIN, index, to, from, bytes, NULL); }
bool GOMP_OFFLOAD_openacc_async_host2dev(COPY, void *on) { return copy(UPLOAD, index, to, from, bytes, on); }
bool GOMP_OFFLOAD_openacc_async_dev2host(COPY, void *on) { return copy(DOWNLOAD, index, to, from, bytes, on); }
static bool openacc_async_dev2dev(COPY, void *on) { return copy(WITHIN, index, to, from, bytes, on); }
EXPORT_IF(stock.openacc_async_dev2dev, openacc_async_dev2dev);
