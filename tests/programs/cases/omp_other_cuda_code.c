/* The collector's thread polls a `nowait` region while the program uses the driver itself.

   flags: -fopenmp
   env: OFFMAP_NOWAIT=on
   except: host

   case: capture_while_a_nowait_region_runs
   stock: passes
   case: one_failed_query_is_no_fault
   only: double
   except: layer
*/
#include "cuda_driver.h"

enum { UNKNOWN_ERROR = 999 };

static void capture_in_every_way(int *cell) {
  for (int flags = 0; flags <= NON_BLOCKING; flags++) {
    void *stream;
    CHECK(!CU(cuStreamCreate, &stream, WORD(flags)));
    for (int mode = 0; mode < CAPTURE_MODES; mode++) capture(stream, mode, cell, pause_briefly);
    CHECK(!CU(cuStreamDestroy_v2, stream));
  }
}

static void capture_while_a_nowait_region_runs(void) {
  int x = 0, *cell = omp_target_alloc(sizeof *cell, 0);
#pragma omp target map(x)
  x = 1;
#pragma omp target nowait map(x)
  x = slowly(x + 1, SHORT);
  capture_in_every_way(cell);
#pragma omp taskwait
  CHECK(x == 2);
}

/* The query that fails is one that the collector's thread makes. */
static void one_failed_query_is_no_fault(void) {
  int *cell = omp_target_alloc(sizeof *cell, 0), x = 0;
  void (*fail)(const char *, unsigned long, int, int) = driver_function("double_fail");
  void (*hold)(int, int) = driver_function("double_hold_device");
  unsigned long (*calls)(const char *) = driver_function("double_calls");
  /* The first turn loads the image, which waits for the device. */
  for (int held = 0; held <= 1; held++) {
    hold(0, held);
#pragma omp target nowait
    slowly(0, 1);
    if (!held) {
#pragma omp taskwait
    }
  }
  fail("cuEventQuery", 1, UNKNOWN_ERROR, 0);
  for (unsigned long before = calls("cuEventQuery"); calls("cuEventQuery") < before + 2;) usleep(1000);
  hold(0, 0);
#pragma omp taskwait
#pragma omp target nowait is_device_ptr(cell)
  *cell = 5;
#pragma omp taskwait
  CHECK(!omp_target_memcpy(&x, cell, sizeof x, 0, 0, omp_get_initial_device(), 0) && x == 5);
}

CASES(CASE(capture_while_a_nowait_region_runs), CASE(one_failed_query_is_no_fault))
