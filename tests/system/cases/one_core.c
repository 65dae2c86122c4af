/* On one core, the thread that launches a `nowait` region also sees it end. Another thread would have
   to wait for libgomp's spinning to give up the core.

   flags: -fopenmp
   only: double
   except: layer
   env: OMP_WAIT_POLICY=active

   case: short_regions_end_before_their_launch_returns
   case: long_region_still_runs_beside_the_host
*/
#define _GNU_SOURCE
#include <sched.h>
#include "case.h"

/* The double's device memory can be read directly. */
static volatile int *cell_on_one_core(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
  return device_int();
}

static void short_regions_end_before_their_launch_returns(void) {
  volatile int *cell = cell_on_one_core();
  int ended = 0;
  for (int step = 1; step <= 20; step++) {
    store_later((int *)cell, step, 3);
    ended += *cell == step;
    wait_for_tasks();
  }
  /* A busy machine can delay some beyond the plugin's wait. */
  CHECK(ended >= 5);
}

static void long_region_still_runs_beside_the_host(void) {
  volatile int *cell = cell_on_one_core();
  *cell = 0;
  store_later((int *)cell, 1, SHORT);
  CHECK(*cell == 0);
  wait_for_tasks();
  CHECK(*cell == 1);
}

CASES(CASE(short_regions_end_before_their_launch_returns), CASE(long_region_still_runs_beside_the_host))
