#include "nvptx.h"

#include <dlfcn.h>
#include <pthread.h>

#include "gomp.h"
#include "profile.h"

/* Each argument block is a small allocation of the driver's, so this many hold a few MiB. */
enum { MOST_ARGUMENT_BLOCKS = 4096 };

/* Under libgomp 12 the stock plugin allocates an argument block for each OpenACC launch. It hands
   back the block of an asynchronous launch from a stream callback. */
static bool has_argument_blocks(void) { return gomp.version == 1; }

static struct {
  int (*get_current)(void **context);
  int (*get_device)(int *device);
  int (*set_current)(void *context);
} cuda;

/* The stock plugin has already opened the driver. */
static void find_driver(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY);
  if (!driver) return;
  cuda.get_current = dlsym(driver, "cuCtxGetCurrent");
  cuda.get_device = dlsym(driver, "cuCtxGetDevice");
  cuda.set_current = dlsym(driver, "cuCtxSetCurrent");
}

void nvptx_attach_thread(struct device *device) {
  int current;
  if (cuda.get_device(&current) || current != device->nvptx.device) cuda.set_current(device->nvptx.context);
}

offmap_status nvptx_open(struct device *device, offmap_device *handle) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_driver);
  /* The stock plugin's init_device leaves its context current. */
  if (!cuda.get_current || !cuda.get_device || !cuda.set_current ||
      cuda.get_current(&device->nvptx.context) || cuda.get_device(&device->nvptx.device))
    device->nvptx.context = NULL;
  offmap_status status = offmap_device_adopt_cuda(device->nvptx.context, NULL, handle);
  if (!status) status = offmap_stream_default(*handle, &device->nvptx.default_stream);
  /* The driver carves small allocations out of a shared page. With the program's blocks in the
     pool, each argument block would map and unmap that page unless another block held it. */
  if (!status && has_argument_blocks()) device->nvptx.page_holder = profile_hidden_alloc(device->index, 1);
  return status;
}

void nvptx_close(struct device *device) {
  offmap_stream_close(device->nvptx.default_stream);
  if (device->nvptx.page_holder) profile_hidden_free(device->index, device->nvptx.page_holder);
  device->nvptx.page_holder = NULL;
  device->nvptx.argument_blocks = 0;
}

offmap_status nvptx_wait_for_queues(struct device *device) {
  return device->unfinished ? offmap_stream_synchronize(device->nvptx.default_stream) : OFFMAP_OK;
}

bool nvptx_note_async_launch(struct queue *queue) {
  if (!has_argument_blocks()) return false;
  queue->last_callback = queue->submitted + 1;
  queue->device->nvptx.argument_blocks++;
  return true;
}

bool nvptx_has_callbacks(struct device *device) {
  for (struct queue *queue = device->queues; queue; queue = queue->older)
    if (queue->last_callback > queue->completed) return true;
  return false;
}

/* The stock plugin frees that memory only inside its own `alloc`. */
void nvptx_release_own_memory(struct device *device, bool needed_now) {
  if (!needed_now && device->nvptx.argument_blocks < MOST_ARGUMENT_BLOCKS) return;
  device->nvptx.argument_blocks = 0;
  void *block = profile_hidden_alloc(device->index, 1);
  if (block) profile_hidden_free(device->index, block);
}
