/* Starting and finalising devices, and the drain at exit. The offmap_exit_* functions register the
   exit handler, and deal with other threads and with the exit status. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device.h"
#include "entry.h"
#include "gcn.h"
#include "gomp.h"
#include "nvptx.h"
#include "queue.h"
#include "report.h"

/* libgomp makes the first call under a pthread_once, and that call fixes which devices there are.
   Later calls do not reach the stock plugin, which would start the driver again during exit. */
int GOMP_OFFLOAD_get_num_devices(unsigned requirements) {
  if (devices) return device_count;
  if (!stock.get_num_devices) return 0;
  ENTER;
  offmap_exit_watch();
  int count = stock.get_num_devices(requirements);
  offmap_exit_counted(count > 0 ? count : 0);
  if (count <= 0) return count;
  if (!(devices = calloc(count, sizeof *devices))) return 0;
  for (int index = 0; index < count; index++) devices[index].index = index;
  return device_count = count;
}

/* Finalises offmap's side of the device. Returns whether the stock plugin may now tear down its own. */
static bool finalise(struct device *device) {
  bool exiting = exit_has_begun();
  offmap_fini_report outcome = OFFMAP_INIT(offmap_fini_report);
  device->open = false;
  /* A synchronous launch, or on gcn a nowait region, is on no queue that offmap tracks. */
  bool in_use = exiting && offmap_exit_query(OFFMAP_EXIT_OTHERS_IN_PLUGIN);
  device->gcn.keep_segments = in_use || (exiting && device->gcn.has_run_nowait);
  offmap_device_fini(device->handle, exiting ? OFFMAP_FINI_DEFAULT : OFFMAP_FINI_DRAIN, OFFMAP_FOREVER, &outcome);
  if (outcome.error == OFFMAP_ERROR_FAULT) device_announce_fault(device, false, outcome.summary);
  else if (*outcome.summary) fprintf(stderr, "offmap: %s\n", outcome.summary);
  report_end_device(device);
  if (exiting) report_deliver_if_last();
  /* A driver that has shut down or been reset leaves a fault on the device, and none in the outcome. */
  return !in_use && !outcome.error && !outcome.abandoned_streams && !offmap_device_check(device->handle);
}

/* After a fault, a stream callback of the stock nvptx plugin calls exit on the driver's own thread,
   which may be this one. The driver's exit handler would wait for that thread for ever, so the
   process has to end here. */
static void end_if_driver_would_hang(int status) {
  bool would_hang = false;
  FOR_EACH_OPEN(device) would_hang |= offmap_device_check(device->handle) && nvptx_has_callbacks(device);
  if (!would_hang) return;
  FOR_EACH_OPEN(device) finalise(device);
  fflush(NULL);
  _exit(status ? status : EXIT_FAILURE);
}

/* Errors are ignored here, because fini reports what is left and why. */
static void drain_at_exit(void *unused, int status) {
  (void)unused;
  FOR_EACH_OPEN(device) offmap_device_begin_exit(device->handle, OFFMAP_FINI_DEFAULT, 0);
  FOR_EACH_OPEN(device) {
    if (device->config.fini == OFFMAP_FINI_DRAIN) offmap_device_drain(device->handle);
    /* If it was the stock plugin that called exit, then it has printed the fault. */
    if (status && !offmap_exit_query(OFFMAP_EXIT_THREAD_IN_PROGRAM) && offmap_device_check(device->handle))
      offmap_exit_announce_fault(device->handle, false, NULL, NULL);
  }
  end_if_driver_would_hang(status);
  report_deliver_if_last();
}

static void finalise_all(void *unused) {
  (void)unused;
  FOR_EACH_OPEN(device) finalise(device);
}

static void install_exit_handler(void) {
  offmap_exit_install(drain_at_exit, NULL);
  offmap_exit_install_fini(finalise_all, NULL);
}

static bool start(int index) {
  struct device *device = &devices[index];
  offmap_device handle = 0;
  if (!stock.init_device(index)) return false;
  offmap_status status = stock.is_gcn ? gcn_open(device, &handle) : nvptx_open(device, &handle);
  device->config = (offmap_config)OFFMAP_INIT(offmap_config);
  if (!status) status = offmap_device_config(handle, &device->config);
  if (!status) status = report_begin_device(device);
  if (status) {
    gomp.error("offmap: %s", offmap_last_error());
    offmap_device_close(handle);
    stock.fini_device(index);
    return false;
  }
  device->gcn.keep_segments = device->gcn.has_run_nowait = false;
  device->handle = handle;
  device->open = true;
  return true;
}

bool GOMP_OFFLOAD_init_device(int index) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_exit_handler);
  ENTER;
  if (start(index)) return true;
  offmap_exit_start_failed();
  return false;
}

/* This never fails at exit, because libgomp would answer a failure by calling exit again. */
bool GOMP_OFFLOAD_fini_device(int index) {
  if (is_forked_child()) return true;
  ENTER;
  offmap_exit_catch_up();
  struct device *device = &devices[index];
  if (!device->open) return true;
  /* The stock plugin would wait for unfinished work, or destroy the device under it. */
  if (!finalise(device)) return exit_has_begun();
  queue_destroy_all(device);
  if (!stock.is_gcn) nvptx_close(device);
  offmap_device_close(device->handle);
  return stock.fini_device(index) || exit_has_begun();
}

void *GOMP_OFFLOAD_openacc_create_thread_data(int index) {
  offmap_exit_stop_thread();
  if (!device_if_open(index)) offmap_exit_fail_now();
  return stock.openacc_create_thread_data(index);
}
