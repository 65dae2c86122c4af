/* The OpenACC cost workload gives right answers. It checks them itself.

   flags: -fopenacc
   only: no-gpu
   stdout+: \w+ +[\d.]+ \S+
   report: active == 0

   case: launch
   report: launches == 3 * 6 * 400
   case: scratch
   report: launches == 2 * 6 * 100
   case: reduction
   report: launches == 6 * 200
   case: pipeline_64k
   report: launches == 6 * 200
   case: pipeline_64k.async_downloads
   env: OFFMAP_ASYNC_DOWNLOADS=on
   case: pipeline_16m
   except: layer
   report: launches == 6 * 32
   case: upload
   except: layer
   launches: none
   report: uploaded_bytes == downloaded_bytes == 6 * 256 << 20
   case: malloc_free
   launches: none
   report: allocations == 6 * 200
*/
#include <acc_costs.c>
