/* How the plugin uses the driver under OpenMP.

   flags: -fopenmp
   only: double
   except: layer
   env: OFFMAP_NOWAIT=on

   case: warm_regions_cost_no_driver_allocation
   case: threads_take_turns_with_the_only_soft_stacks
   env: DOUBLE_MEMORY=60M OFFMAP_KERNEL_STACK=128K
   case: small_results_come_back_as_one_copy
   case: drain_returns_everything
   report: drained >= 1
*/
#include "controls.h"

static void mixed_round(void) {
  int values[3] = {0};
  for (int k = 0; k < 3; k++) {
#pragma omp target teams num_teams(2) map(values[k:1]) nowait
    values[k] = k;
  }
#pragma omp taskwait
#pragma omp target map(values)
  values[0] = values[1] + values[2];
  CHECK(values[0] == 3);
}

static void warm_regions_cost_no_driver_allocation(void) {
  expect_no_driver_cost_when_warm(mixed_round);
}

static void small_results_come_back_as_one_copy(void) {
  int sum = 0, last = 0;
  uint64_t before = 0;
  for (int step = 1; step <= 21; step++) {
#pragma omp target map(sum, last)
    sum += last = step;
    CHECK(last == step && sum == step * (step + 1) / 2);
    if (step == 1) before = DOUBLE(calls)("cuMemcpyDtoHAsync");
  }
  CHECK(DOUBLE(calls)("cuMemcpyDtoHAsync") - before == 20);
}

static void linger(void *data, int device, const char *kernel) { (void)data, (void)device, (void)kernel, usleep(2000); }

/* The double runs 32 such teams at once, whose stacks take 32 MiB. */
static void *run_regions(void *unused) {
  for (int i = 0; i < 10; i++) {
#pragma omp target teams num_teams(32) thread_limit(8)
    slowly(0, 0);
  }
  return unused;
}

static void threads_take_turns_with_the_only_soft_stacks(void) {
  pthread_t threads[4];
  DOUBLE(on_launch)(linger, NULL);
  for (int i = 0; i < 4; i++) threads[i] = start_thread(run_regions, 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void expect_nothing_left(void) { CHECK(DOUBLE(live)(0) == 0); }

static void drain_returns_everything(void) {
  static int result;
  atexit(expect_nothing_left);
  mixed_round();
#pragma omp target map(result) nowait
  result = slowly(1, SHORT);
}

CASES(CASE(warm_regions_cost_no_driver_allocation), CASE(drain_returns_everything),
      CASE(small_results_come_back_as_one_copy), CASE(threads_take_turns_with_the_only_soft_stacks))
