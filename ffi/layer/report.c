#include "report.h"

#include <pthread.h>

#include "entry.h"
#include "stock.h"

_Atomic offmap_report report;

static offmap_status open_if_wanted(void) {
  offmap_report opened;
  bool wanted;
  offmap_status status = offmap_report_open(stock.wrapper, &opened, &wanted);
  if (status || !wanted) return status ? status : offmap_report_close(opened);
  report = opened;
  return OFFMAP_OK;
}

offmap_status report_begin_device(struct device *device) {
  static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&opening);
  offmap_status status = report ? OFFMAP_OK : open_if_wanted();
  pthread_mutex_unlock(&opening);
  if (!report) return status;
  const char *name = (const char *)stock.openacc_get_property(device->index, PROPERTY_NAME);
  return offmap_report_begin_device(report, device->index, name);
}

void report_end_device(struct device *device) {
  if (!report) return;
  /* acc_shutdown counts as a wait, and the program may have waited for a CUDA stream that it holds. */
  for (struct queue *queue = device->queues; queue; queue = queue->older)
    if (queue->exposed || !exit_has_begun()) offmap_report_wait(report, device->index, queue->number);
  offmap_report_end_device(report, device->index, device->handle);
}

void report_deliver_if_last(void) {
  FOR_EACH_OPEN(device) return;
  offmap_report finished = atomic_exchange(&report, 0);
  if (finished) offmap_report_close(finished);
}
