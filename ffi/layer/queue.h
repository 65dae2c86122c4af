/* OpenACC queues. The stock plugin makes each one, and offmap adopts it as a stream. */
#pragma once

#include "device.h"

/* Returns null for a queue that the stock plugin made for itself, as it does for reverse offload. */
struct queue *queue_find(void *stock_queue);

/* Call these before and after submitting work. `kernel` is null for a copy. */
void queue_before_work(struct queue *queue);
void queue_after_work(struct queue *queue, const char *kernel);

void queue_destroy_all(struct device *device);

/* Whether this thread is running a callback that libgomp queued. */
extern _Thread_local bool queue_in_callback;
