/* OpenACC's asynchronous queues. Each is a stream of offmap's. */
#include <stdio.h>

#include "device.h"

enum { NAME_SIZE = 32 };

/* Reports call the queues A to Z, then AA and so on, because a number would be taken for the
   program's async argument. Messages use the same names. */
static const char *name_of(struct queue *queue, char name[NAME_SIZE]) {
  char letters[8] = "", *first = &letters[sizeof letters - 1];
  for (unsigned rest = queue->number; rest; rest = (rest - 1) / 26) *--first = 'A' + (rest - 1) % 26;
  snprintf(name, NAME_SIZE, "queue %s", first);
  return name;
}

/* libgomp cannot survive a null from here. If no stream can be made, the queue uses the default
   stream, which keeps its work in order and reports the device's errors in the usual way. */
struct queue *GOMP_OFFLOAD_openacc_async_construct(int index) {
  ENTER;
  struct device *device = &devices[index];
  struct queue *queue = GOMP_PLUGIN_malloc_cleared(sizeof *queue);
  offmap_stream stream = 0;
  char name[NAME_SIZE];
  queue->device = device;
  queue->older = device->queues;
  queue->number = queue->older ? queue->older->number + 1 : 1;
  if (!is_forked_child() && offmap_stream_create(device->handle, name_of(queue, name), OFFMAP_STREAM_BLOCKING, &stream))
    offmap_stream_default(device->handle, &stream);
  queue->stream = stream;
  return device->queues = queue;
}

/* fini_device always follows, and deals with all the queues under one deadline. */
bool GOMP_OFFLOAD_openacc_async_destruct(struct queue *queue) {
  (void)queue;
  ENTER;
  return true;
}

static bool has_nothing_to_wait_for(struct queue *queue) { return is_forked_child() || !queue->device->open; }

int GOMP_OFFLOAD_openacc_async_test(struct queue *queue) {
  if (has_nothing_to_wait_for(queue)) return 1;
  ENTER;
  bool done = true;
  /* The first answer after a fault is "busy", so that a `wait` directive goes on to wait and fail. */
  if (!waited(queue->device, offmap_stream_poll(queue->stream, &done)))
    done = atomic_exchange(&queue->fault_was_polled, true);
  if (done && report) offmap_report_wait(report, queue->device->index, queue->number);
  return done;
}

bool GOMP_OFFLOAD_openacc_async_synchronize(struct queue *queue) {
  if (has_nothing_to_wait_for(queue)) return true;
  ENTER;
  if (report) offmap_report_wait(report, queue->device->index, queue->number);
  return waited(queue->device, offmap_stream_synchronize(queue->stream));
}

bool GOMP_OFFLOAD_openacc_async_serialize(struct queue *earlier, struct queue *later) {
  if (has_nothing_to_wait_for(later) || earlier == later) return true;
  ENTER;
  if (report) offmap_report_join(report, later->device->index, earlier->number, later->number);
  return queued(later->device, offmap_stream_wait_for(later->stream, earlier->stream));
}

/* libgomp's callbacks only free memory, so after a failure they need not run. */
void GOMP_OFFLOAD_openacc_async_queue_callback(struct queue *queue, offmap_callback function, void *data) {
  if (is_forked_child()) return;
  ENTER;
  offmap_stream_defer(queue->stream, function, data);
}

void *GOMP_OFFLOAD_openacc_cuda_get_stream(struct queue *queue) {
  void *raw = NULL;
  queue->exposed = true;
  if (!is_forked_child()) offmap_stream_raw(queue->stream, &raw);
  return raw;
}

/* The new stream stays the program's to destroy. */
int GOMP_OFFLOAD_openacc_cuda_set_stream(struct queue *queue, void *raw) {
  ENTER;
  offmap_stream stream;
  char name[NAME_SIZE];
  if (!is_usable(queue->device) || !GOMP_OFFLOAD_openacc_async_synchronize(queue)) return 0;
  /* Closing the old stream would destroy the one that the program has just named. */
  if (GOMP_OFFLOAD_openacc_cuda_get_stream(queue) == raw) return 1;
  offmap_status status = offmap_stream_adopt(queue->device->handle, raw, name_of(queue, name), &stream);
  if (status) return waited(queue->device, status);
  offmap_stream_close(atomic_exchange(&queue->stream, stream));
  return 1;
}
