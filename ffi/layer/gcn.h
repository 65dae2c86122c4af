/* Over the stock gcn plugin, that plugin is offmap's back end. Its queues have no events, so offmap
   learns of completion from queued callbacks. */
#pragma once

#include "device.h"

offmap_status gcn_open(struct device *device, offmap_device *handle);
