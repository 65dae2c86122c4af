/* Over the stock nvptx plugin, offmap uses its own CUDA back end in that plugin's context. Events
   cost far less than stream callbacks, and they report a fault to the thread that asks. */
#pragma once

#include "device.h"

offmap_status nvptx_open(struct device *device, offmap_device *handle);
void nvptx_close(struct device *device);

/* Makes the device's context current. The stock plugin's `alloc` and `free` do that as a side
   effect, and its launches rely on it. */
void nvptx_attach_thread(struct device *device);

/* Waits for the queues as a synchronous copy would. The copy waits inside the driver, often under
   libgomp's device lock, whereas the deadline at exit can interrupt this wait. */
offmap_status nvptx_wait_for_queues(struct device *device);

/* Records an asynchronous launch with arguments, before it is given to the stock plugin. Returns
   whether that plugin will also queue an upload and a stream callback for it. */
bool nvptx_note_async_launch(struct queue *queue);

/* Whether one of the stock plugin's stream callbacks may still be due. */
bool nvptx_has_callbacks(struct device *device);

/* Has the stock plugin free its spent argument blocks and its large stacks. That waits for the
   device, so unless the memory is `needed_now` it is done only when many blocks have gathered. */
void nvptx_release_own_memory(struct device *device, bool needed_now);
