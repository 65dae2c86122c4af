#include "device.h"

#include <string.h>

#include "entry.h"
#include "gomp.h"
#include "stock.h"

struct device *devices;
int device_count;

struct device *device_if_open(int index) {
  if (is_forked_child()) gomp.error("a forked child cannot use its parent's device; call exec first");
  else if (devices[index].open) return &devices[index];
  else if (!exit_has_begun()) gomp.error("the device has been shut down; call acc_init before using it again");
  else if (!other_thread_is_exiting())
    gomp.error("the device has been finalised at exit; register this exit handler after the "
               "program's first use of the device, so that it runs in time");
  return NULL;
}

/* The line starts as the stock nvptx plugin's does, because programs' tests look for those words. */
static void print_fault(void *text) {
  const char *cause = strstr(text, ": ");
  if (stock.is_gcn || !cause) gomp.error("%s", (char *)text);
  else gomp.error("cuStreamSynchronize error%s", cause);
}

void device_announce_fault(struct device *device, bool waited, const char *text) {
  offmap_exit_announce_fault(device->handle, waited, print_fault, (void *)text);
}

bool device_waited(struct device *device, offmap_status status) {
  if (!status || other_thread_is_exiting()) return true;
  if (status == OFFMAP_ERROR_FAULT) device_announce_fault(device, true, offmap_last_error());
  else gomp.error("%s", offmap_last_error());
  return false;
}

bool device_queued(struct device *device, offmap_status status) {
  if (status != OFFMAP_ERROR_FAULT) return device_waited(device, status);
  device_announce_fault(device, false, offmap_last_error());
  return true;
}
