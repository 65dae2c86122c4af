/* The report that `offmap run --report` and `--check` read. */
#pragma once

#include "device.h"

/* The open report, or 0 if nobody wants one. */
extern _Atomic offmap_report report;

offmap_status report_begin_device(struct device *device);
void report_end_device(struct device *device);
/* Delivers the report if no device is open. It is called only at exit. */
void report_deliver_if_last(void);
