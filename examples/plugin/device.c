#include "device.h"

#include <string.h>

#include "driver.h"

struct device *devices;
int device_count;
_Atomic offmap_report report;

bool is_usable(struct device *device) {
  if (is_forked_child()) GOMP_PLUGIN_error("a forked child cannot use its parent's device; call exec first");
  else if (device->open) return true;
  else if (!exit_has_begun()) GOMP_PLUGIN_error("the device has been shut down; call acc_init before using it again");
  else if (!other_thread_is_exiting()) GOMP_PLUGIN_error("the device has been finalised at exit");
  return false;
}

bool driver_succeeded(int result, const char *action) {
  const char *text;
  if (result) GOMP_PLUGIN_error("cannot %s: %s", action, cuGetErrorString(result, &text) ? "unknown error" : text);
  return !result;
}

/* The line starts as that of GCC's plugin does, because programs' tests look for those words. */
void print_fault(void *text) {
  const char *cause = strstr(text, ": ");
  GOMP_PLUGIN_error("cuStreamSynchronize error: %s", cause ? cause + 2 : (char *)text);
}

bool waited(struct device *device, offmap_status status) {
  if (!status || other_thread_is_exiting()) return true;
  if (status == OFFMAP_ERROR_FAULT)
    offmap_exit_announce_fault(device->handle, true, print_fault, (void *)offmap_last_error());
  else
    GOMP_PLUGIN_error("%s", offmap_last_error());
  return false;
}

bool queued(struct device *device, offmap_status status) {
  if (status != OFFMAP_ERROR_FAULT) return waited(device, status);
  offmap_exit_announce_fault(device->handle, false, print_fault, (void *)offmap_last_error());
  return true;
}
