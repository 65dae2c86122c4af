/* Images and launches. The stock plugin does the work. The layer learns the kernels' names, counts
   the launches, and stops threads that would launch while another thread exits. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "entry.h"
#include "loaded.h"
#include "nvptx.h"
#include "queue.h"
#include "report.h"
#include "table.h"

/* These records are never freed, because another thread may be using the name. */
struct kernel {
  void *handle;
  int device;
  char name[];
};

static struct table kernels = {PTHREAD_MUTEX_INITIALIZER, NULL};

/* The parts of the image descriptors that are the same from GCC 12 to 16. */
struct nvptx_image {
  char before[32];
  const struct {
    const char *name;
    uint16_t dims[3];
  } *kernels;
  uint32_t count;
};

struct gcn_image {
  const void *code;
  uint32_t count;
  const struct {
    const char *name;
    int dims[3], registers[2];
  } *kernels;
};

static void remember(int device, void *handle, const char *name) {
  struct kernel *kernel = table_find(&kernels, handle);
  if (kernel && kernel->device == device && !strcmp(kernel->name, name)) return;
  if (!(kernel = malloc(sizeof *kernel + strlen(name) + 1))) return table_remove(&kernels, handle);
  kernel->handle = handle;
  kernel->device = device;
  strcpy(kernel->name, name);
  if (!table_add(&kernels, kernel)) free(kernel);
}

int GOMP_OFFLOAD_load_image(int index, unsigned version, const void *image,
                            struct address_range **table, void *reverse, void *indirect) {
  ENTER;
  if (!device_if_open(index)) return -1;
  int entries = stock.load_image(index, version, image, table, reverse, indirect);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!stock.is_gcn) pthread_once(&once, offmap_exit_register_again);
  if (entries <= 0) return entries;
  const struct nvptx_image *nvptx = image;
  const struct gcn_image *gcn = image;
  uint32_t count = stock.is_gcn ? gcn->count : nvptx->count;
  for (uint32_t i = 0, entry = 0; i < count && entry < (uint32_t)entries; i++) {
    const char *name = stock.is_gcn ? gcn->kernels[i].name : nvptx->kernels[i].name;
    bool in_table = !stock.is_gcn || (strcmp(name, "_init_array") && strcmp(name, "_fini_array"));
    if (in_table) remember(index, (void *)(*table)[entry++].start, name);
  }
  return entries;
}

/* libgomp does not wait for the image's kernels, in dlclose or in acc_shutdown, so this does. */
bool GOMP_OFFLOAD_unload_image(int index, unsigned version, const void *image) {
  struct device *device = &devices[index];
  if (is_forked_child() || !device->open) return true;
  ENTER;
  offmap_exit_catch_up();
  offmap_status status = exit_has_begun() ? offmap_device_drain(device->handle)
                                          : offmap_device_synchronize(device->handle);
  /* Work that has not completed keeps its code. */
  if (status) return status == OFFMAP_ERROR_INTERRUPTED || device_queued(device, status);
  return stock.unload_image(index, version, image);
}

/* Counts a launch and returns the kernel's name. libgomp holds no lock at a launch, so this may end
   the thread or the process. */
static const char *begin_launch(void *handle) {
  offmap_exit_stop_thread();
  struct kernel *kernel = is_forked_child() ? NULL : table_find(&kernels, handle);
  if ((kernel || is_forked_child()) && !device_if_open(kernel ? kernel->device : 0)) offmap_exit_fail_now();
  if (!kernel) return "an unknown kernel";
  if (report) offmap_report_add_launches(report, kernel->device, kernel->name, 1);
  return kernel->name;
}

void GOMP_OFFLOAD_run(int index, void *kernel, void *variables, void **arguments) {
  ENTER;
  begin_launch(kernel);
  stock.run(index, kernel, variables, arguments);
  offmap_exit_stop_thread();
}

static void async_run(int index, void *kernel, void *variables, void **arguments, void *task) {
  ENTER;
  begin_launch(kernel);
  devices[index].gcn.has_run_nowait = true;
  stock.async_run(index, kernel, variables, arguments, task);
  offmap_exit_stop_thread();
}
/* Given this entry point, libgomp never completes a nowait region that has to run on the host. */
EXPORT_IF(stock.async_run && !loaded_has_regions_without_gcn_code(), async_run);

void GOMP_OFFLOAD_openacc_exec(OPENACC_LAUNCH) {
  ENTER;
  begin_launch(kernel);
  stock.openacc_exec(kernel, count, hosts, targets, dims, opaque);
  offmap_exit_stop_thread();
}

void GOMP_OFFLOAD_openacc_async_exec(OPENACC_LAUNCH, void *stock_queue) {
  ENTER;
  const char *name = begin_launch(kernel);
  struct queue *queue = queue_find(stock_queue);
  /* offmap counts operations, so that it can wait before the driver's queue fills up, which the
     deadline at exit could not interrupt. It has to hear of all that the launch will queue. Under
     libgomp 12 that is also a copy and a callback, and the driver queues far fewer callbacks than kernels. */
  int operations = queue && !stock.is_gcn && count && nvptx_note_async_launch(queue) ? 20 : 1;
  for (int i = 0; queue && i < operations; i++) queue_before_work(queue);
  offmap_exit_stop_thread();
  stock.openacc_async_exec(kernel, count, hosts, targets, dims, opaque, stock_queue);
  if (queue) queue_after_work(queue, name);
  offmap_exit_stop_thread();
}
