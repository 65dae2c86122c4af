#include "gcn.h"

#include "profile.h"
#include "stock.h"

static offmap_status status_of(bool succeeded) { return succeeded ? OFFMAP_OK : OFFMAP_ERROR_DRIVER; }
static int index_of(void *device) { return ((struct device *)device)->index; }

static offmap_status memory(void *user, uint64_t *total, uint64_t *available) {
  struct device *device = user;
  uint64_t held = device->gcn.held;
  *total = stock.openacc_get_property(device->index, PROPERTY_MEMORY);
  *available = *total > held ? *total - held : 0;
  return status_of(*total > 0);
}

static offmap_status alloc_segment(void *user, uint64_t bytes, offmap_address *address) {
  struct device *device = user;
  uint64_t total, available;
  /* The stock plugin prints a "fatal error" for each request that fails. */
  if (memory(user, &total, &available) || bytes > available) return OFFMAP_ERROR_OUT_OF_MEMORY;
  void *segment = profile_hidden_alloc(device->index, bytes);
  if (!segment) return OFFMAP_ERROR_OUT_OF_MEMORY;
  device->gcn.held += bytes;
  *address = (uintptr_t)segment;
  return OFFMAP_OK;
}

static offmap_status free_segment(void *user, offmap_address address, uint64_t bytes) {
  struct device *device = user;
  if (device->gcn.keep_segments) return OFFMAP_OK;
  device->gcn.held -= bytes;
  return status_of(profile_hidden_free(device->index, (void *)address));
}

static offmap_status stream_idle(void *user, void *queue, bool *idle) {
  (void)user;
  int answer = stock.openacc_async_test(queue);
  *idle = answer == 1;
  return status_of(answer >= 0);
}

static offmap_status notify(void *user, void *queue, offmap_callback done, void *token) {
  (void)user;
  stock.openacc_async_queue_callback(queue, done, token);
  return OFFMAP_OK;
}

static offmap_status stream_join(void *user, void *queue, void *other) {
  (void)user;
  return status_of(stock.openacc_async_serialize(other, queue));
}

static offmap_status upload(void *user, void *queue, offmap_address to, const void *from, size_t bytes) {
  return status_of(stock.openacc_async_host2dev(index_of(user), (void *)to, from, bytes, queue));
}

static offmap_status download(void *user, void *queue, void *to, offmap_address from, size_t bytes) {
  return status_of(stock.openacc_async_dev2host(index_of(user), to, (void *)from, bytes, queue));
}

offmap_status gcn_open(struct device *device, offmap_device *handle) {
  offmap_backend backend = {
      .size = sizeof backend,
      .name = "gcn",
      .user = device,
      .memory = memory,
      .alloc = alloc_segment,
      .free = free_segment,
      .stream_idle = stream_idle,
      .notify = notify,
      .stream_join = stream_join,
      .upload = upload,
      .download = download,
  };
  return offmap_device_open_backend(&backend, NULL, handle);
}
