/* Describing, starting and finalising devices, and the drain at exit. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "device.h"
#include "driver.h"

#define FOR_EACH_OPEN(device) \
  for (struct device *device = devices; device != devices + device_count; device++) if (device->open)

enum { LIBGOMP_12 = 1, TYPE_NVPTX = 5, CAN_OPENMP = 4, CAN_OPENACC = 8 };

unsigned GOMP_OFFLOAD_version(void) { return LIBGOMP_12; }
const char *GOMP_OFFLOAD_get_name(void) { return "nvptx"; }
int GOMP_OFFLOAD_get_type(void) { return TYPE_NVPTX; }
unsigned GOMP_OFFLOAD_get_caps(void) { return CAN_OPENMP | CAN_OPENACC; }

static void find_devices(void) {
  int count;
  offmap_exit_enter();
  offmap_exit_watch();
  bool failed = cuInit(0) || cuDeviceGetCount(&count) || count <= 0;
  offmap_exit_counted(failed ? 0 : count);
  offmap_exit_leave();
  if (failed) return;
  devices = GOMP_PLUGIN_malloc_cleared(count * sizeof *devices);
  device_count = count;
}

int GOMP_OFFLOAD_get_num_devices(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_devices);
  return device_count;
}

static void deliver_report_if_last(void) {
  FOR_EACH_OPEN(device) return;
  offmap_report finished = atomic_exchange(&report, 0);
  if (finished) offmap_report_close(finished);
}

static void drain_at_exit(void *user, int status) {
  (void)user, (void)status;
  FOR_EACH_OPEN(device) offmap_device_begin_exit(device->handle, OFFMAP_FINI_DEFAULT, 0);
  FOR_EACH_OPEN(device) if (device->config.fini == OFFMAP_FINI_DRAIN) offmap_device_drain(device->handle);
  deliver_report_if_last();
}

bool GOMP_OFFLOAD_fini_device(int index);

/* libgomp cannot finalise the devices if the exit began under one of its locks. */
static void finalise_for_libgomp(void *user) {
  (void)user;
  FOR_EACH_OPEN(device) GOMP_OFFLOAD_fini_device(device->index);
}

/* A bad setting fails here and again when the device opens, which reports it. */
static void prepare_process(void) {
  offmap_report opened;
  bool wanted;
  offmap_exit_install(drain_at_exit, NULL);
  offmap_exit_install_fini(finalise_for_libgomp, NULL);
  if (offmap_report_open("example", &opened, &wanted)) return;
  if (wanted) report = opened;
  else offmap_report_close(opened);
}

static int open_context(struct device *device) {
  int result = cuDeviceGet(&device->cuda_device, device->index);
  if (!result) result = cuDeviceGetName(device->name, sizeof device->name, device->cuda_device);
  if (!result) result = cuDeviceGetAttribute(&device->multiprocessors, MULTIPROCESSOR_COUNT, device->cuda_device);
  /* Not the primary context, which the program's cudaDeviceReset would destroy. It becomes current. */
  return result ? result : cuCtxCreate_v2(&device->context, 0, device->cuda_device);
}

bool GOMP_OFFLOAD_init_device(int index) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare_process);
  ENTER;
  struct device *device = &devices[index];
  offmap_stream stream;
  device->index = index;
  device->config = (offmap_config)OFFMAP_INIT(offmap_config);
  if (!driver_succeeded(open_context(device), "open the device")) {
    offmap_exit_start_failed();
    return false;
  }
  if (offmap_device_adopt_cuda(device->context, NULL, &device->handle) ||
      offmap_device_config(device->handle, &device->config) ||
      offmap_stream_default(device->handle, &stream) ||
      (report && offmap_report_begin_device(report, index, device->name))) {
    GOMP_PLUGIN_error("%s", offmap_last_error());
    return false;
  }
  device->synchronous = (struct queue){.device = device, .stream = stream};
  return device->open = true;
}

static void end_report(struct device *device) {
  /* acc_shutdown counts as a wait, and the program may have waited for a CUDA stream that it holds. */
  for (struct queue *queue = device->queues; queue; queue = queue->older)
    if (queue->exposed || !exit_has_begun()) offmap_report_wait(report, device->index, queue->number);
  offmap_report_end_device(report, device->index, device->handle);
  if (exit_has_begun()) deliver_report_if_last();
}

bool GOMP_OFFLOAD_fini_device(int index) {
  if (is_forked_child()) return true;
  ENTER;
  offmap_exit_catch_up();
  struct device *device = &devices[index];
  bool exiting = exit_has_begun();
  offmap_fini_report outcome = OFFMAP_INIT(offmap_fini_report);
  device->open = false;
  offmap_device_fini(device->handle, exiting ? OFFMAP_FINI_DEFAULT : OFFMAP_FINI_DRAIN, OFFMAP_FOREVER, &outcome);
  if (outcome.error == OFFMAP_ERROR_FAULT) offmap_exit_announce_fault(device->handle, false, print_fault, outcome.summary);
  else if (*outcome.summary) fprintf(stderr, "offmap: %s\n", outcome.summary);
  if (report) end_report(device);
  if (outcome.error || outcome.abandoned_streams) return exiting;

  cuCtxSetCurrent(device->context);
  for (struct module *module = device->modules; module; module = module->next) cuModuleUnload(module->code);
  /* At exit the records stay for the other threads, and the context for the later exit handlers. */
  if (exiting) return true;
  for (struct queue *queue; (queue = device->queues); free(queue)) {
    device->queues = queue->older;
    offmap_stream_close(queue->stream);
  }
  device->modules = NULL;
  offmap_stream_close(device->synchronous.stream);
  offmap_device_close(device->handle);
  return driver_succeeded(cuCtxDestroy_v2(device->context), "close the device");
}

/* A thread's data is its device. */
void *GOMP_OFFLOAD_openacc_create_thread_data(int index) {
  offmap_exit_stop_thread();
  if (!is_usable(&devices[index])) offmap_exit_fail_now();
  cuCtxSetCurrent(devices[index].context);
  return &devices[index];
}

void GOMP_OFFLOAD_openacc_destroy_thread_data(void *device) { (void)device; }

void *GOMP_OFFLOAD_openacc_cuda_get_current_device(void) {
  struct device *device = GOMP_PLUGIN_acc_thread();
  return device ? &device->cuda_device : NULL;
}

void *GOMP_OFFLOAD_openacc_cuda_get_current_context(void) {
  struct device *device = GOMP_PLUGIN_acc_thread();
  return device ? device->context : NULL;
}

/* The result is libgomp's union of a number and a string. */
uintptr_t GOMP_OFFLOAD_openacc_get_property(int index, int which) {
  enum { MEMORY = 1, FREE_MEMORY, NAME = 0x10001, VENDOR, DRIVER };
  uint64_t total, available;
  if (is_forked_child() || index < 0 || index >= device_count) return 0;
  ENTER;
  switch (which) {
  case MEMORY:
  case FREE_MEMORY:
    if (offmap_device_memory(devices[index].handle, &total, &available)) return 0;
    return which == MEMORY ? total : available;
  case NAME: return (uintptr_t)devices[index].name;
  case VENDOR: return (uintptr_t) "Nvidia";
  case DRIVER: return (uintptr_t) "CUDA Driver";
  default: return 0;
  }
}
