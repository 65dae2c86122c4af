#include "queue.h"

#include <stdio.h>
#include <stdlib.h>

#include "entry.h"
#include "report.h"
#include "table.h"

static struct table queues = {PTHREAD_MUTEX_INITIALIZER, NULL};
_Thread_local bool queue_in_callback;

struct queue *queue_find(void *stock_queue) { return table_find(&queues, stock_queue); }

static offmap_status adopt(struct queue *queue) {
  char name[32];
  offmap_stream stream = 0;
  /* A to Z, then AA and so on, since a number would be taken for the program's async argument.  */
  char letters[8] = "", *first = &letters[sizeof letters - 1];
  for (unsigned rest = queue->number; rest; rest = (rest - 1) / 26) *--first = 'A' + (rest - 1) % 26;
  snprintf(name, sizeof name, "queue %s", first);
  void *raw = stock.is_gcn ? queue->stock : stock.openacc_cuda_get_stream(queue->stock);
  offmap_status status = offmap_stream_adopt(queue->device->handle, raw, name, &stream);
  queue->stream = stream;
  return status;
}

void *GOMP_OFFLOAD_openacc_async_construct(int index) {
  ENTER;
  struct device *device = device_if_open(index);
  struct queue *queue = device ? calloc(1, sizeof *queue) : NULL;
  if (!queue) return NULL;
  queue->device = device;
  queue->older = device->queues;
  queue->number = queue->older ? queue->older->number + 1 : 1;
  if ((queue->stock = stock.openacc_async_construct(index))) {
    offmap_status status = adopt(queue);
    if (!status && table_add(&queues, queue)) return (device->queues = queue)->stock;
    device_waited(device, status);
    offmap_stream_close(queue->stream);
    stock.openacc_async_destruct(queue->stock);
  }
  free(queue);
  return NULL;
}

/* libgomp destroys queues only on its way into fini_device, and waits for none. Each is kept until
   fini has drained it, because the stock gcn plugin would discard its work. */
bool GOMP_OFFLOAD_openacc_async_destruct(void *stock_queue) {
  if (is_forked_child()) return true;
  ENTER;
  return queue_find(stock_queue) || stock.openacc_async_destruct(stock_queue);
}

void queue_destroy_all(struct device *device) {
  device->unfinished = 0;
  for (struct queue *queue; (queue = device->queues);) {
    void *stock_queue = queue->stock;
    device->queues = queue->older;
    /* At exit the record stays, since another thread may be about to name the queue. */
    if (!exit_has_begun()) {
      table_remove(&queues, stock_queue);
      offmap_stream_close(queue->stream);
      free(queue);
    }
    stock.openacc_async_destruct(stock_queue);
  }
}

/* Tells offmap of the work on the queue so far, with an operation that ends at once. One that stayed
   open across a call to the stock plugin would hold up fini if that plugin called exit. An error
   here comes back at the next wait. */
static void mark_position(struct queue *queue, const char *label) {
  offmap_operation operation;
  if (!offmap_operation_begin(queue->stream, &operation, NULL))
    offmap_operation_finish(operation, label, NULL);
}

/* The mark lets blocks that were freed earlier be reused without waiting for the new work too. */
void queue_before_work(struct queue *queue) { mark_position(queue, NULL); }

void queue_after_work(struct queue *queue, const char *kernel) {
  mark_position(queue, kernel);
  queue->device->unfinished++;
  queue->submitted++;
  if (report) offmap_report_submit(report, queue->device->index, queue->number, kernel);
}

/* Records that the program has seen the queue's first `count` kernels and copies complete. */
static void note_completed(struct queue *queue, uint64_t count) {
  uint64_t known = queue->completed;
  while (known < count && !atomic_compare_exchange_weak(&queue->completed, &known, count)) {}
  if (known < count) queue->device->unfinished -= count - known;
  if (report) offmap_report_wait(report, queue->device->index, queue->number);
}

int GOMP_OFFLOAD_openacc_async_test(void *stock_queue) {
  if (is_forked_child()) return 1;
  ENTER;
  struct queue *queue = queue_find(stock_queue);
  if (!queue) return stock.openacc_async_test(stock_queue);
  uint64_t submitted = queue->submitted;
  bool done;
  offmap_status status = offmap_stream_poll(queue->stream, &done);
  if (status) {
    if (device_waited(queue->device, status)) return 1;
    /* A `wait` directive polls first and waits only on the answer 0, so the first answer is 0 and
       that wait fails. A program that asks again is polling, and must not be kept in its loop. */
    return atomic_exchange(&queue->fault_was_polled, true) ? -1 : 0;
  }
  if (done) note_completed(queue, submitted);
  return done;
}

bool GOMP_OFFLOAD_openacc_async_synchronize(void *stock_queue) {
  if (is_forked_child()) return true;
  ENTER;
  struct queue *queue = queue_find(stock_queue);
  if (!queue) return stock.openacc_async_synchronize(stock_queue);
  uint64_t submitted = queue->submitted;
  offmap_status status = offmap_stream_synchronize(queue->stream);
  if (status) return device_waited(queue->device, status);
  note_completed(queue, submitted);
  return true;
}

bool GOMP_OFFLOAD_openacc_async_serialize(void *earlier, void *later) {
  if (is_forked_child()) return true;
  ENTER;
  struct queue *first = queue_find(earlier), *second = queue_find(later);
  if (!first || !second) return stock.openacc_async_serialize(earlier, later);
  if (report) offmap_report_join(report, first->device->index, first->number, second->number);
  return device_queued(second->device, offmap_stream_wait_for(second->stream, first->stream));
}

struct callback {
  void (*function)(void *);
  void *data;
};

static void run_callback(void *argument) {
  struct callback *callback = argument;
  queue_in_callback = true;
  callback->function(callback->data);
  queue_in_callback = false;
  free(callback);
}

/* libgomp's callbacks only free memory, so they may run late, or after a failure never. */
void GOMP_OFFLOAD_openacc_async_queue_callback(void *stock_queue, void (*function)(void *), void *data) {
  if (is_forked_child()) return;
  ENTER;
  struct queue *queue = queue_find(stock_queue);
  struct callback *callback = queue ? malloc(sizeof *callback) : NULL;
  if (!callback) return stock.openacc_async_queue_callback(stock_queue, function, data);
  *callback = (struct callback){function, data};
  if (offmap_stream_defer(queue->stream, run_callback, callback)) free(callback);
}

static void *openacc_cuda_get_stream(void *stock_queue) {
  struct queue *queue = is_forked_child() ? NULL : queue_find(stock_queue);
  if (queue) queue->exposed = true;
  return stock.openacc_cuda_get_stream(stock_queue);
}
EXPORT_IF(stock.openacc_cuda_get_stream, openacc_cuda_get_stream);

/* The stock plugin waits for the old stream and destroys it, so offmap lets go of that first. */
static int openacc_cuda_set_stream(void *stock_queue, void *stream) {
  ENTER;
  struct queue *queue = queue_find(stock_queue);
  if (!queue) return stock.openacc_cuda_set_stream(stock_queue, stream);
  if (!GOMP_OFFLOAD_openacc_async_synchronize(stock_queue)) return 0;
  queue->exposed = true;
  offmap_stream_close(queue->stream);
  int answer = stock.openacc_cuda_set_stream(stock_queue, stream);
  return device_queued(queue->device, adopt(queue)) ? answer : 0;
}
EXPORT_IF(stock.openacc_cuda_set_stream, openacc_cuda_set_stream);
