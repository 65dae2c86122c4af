/* Kernels get the stacks that their frames need, and a fault names the memory that ran out. The double
   runs no PTX, so here the test raises the alarms; the GPU check `kernel-memory` has real ones.

   flags: -fopenmp
   only: double
   except: layer

   case: ordinary_region
   report: peak_live_bytes < 4 << 20
   case: ordinary_region.chosen_size
   env: OFFMAP_KERNEL_STACK=60k
   report: 16 << 20 < peak_live_bytes < 17 << 20

   case: large_frame_gets_room_and_fewer_teams
   report: 32 << 20 < peak_live_bytes < 33 << 20

   case: heap_is_sized
   env: OFFMAP_KERNEL_HEAP=64M

   case: stack_overflows
   status: 1
   stderr: libgomp: cuStreamSynchronize error.*
   stderr: offmap: a kernel's stack of 128.* KiB overflowed.*--kernel-stack.*
   stderr*: offmap: .*

   case: heap_runs_out
   status: 1
   stderr: libgomp: cuStreamSynchronize error.*
   stderr: offmap: a kernel's heap of 8.* MiB ran out.*request for 4.* KiB.*--kernel-heap.*
   stderr*: offmap: .*

   case: refused_malloc_without_a_fault_is_silent
*/
#include "controls.h"

/* The double lets the image's global of this name share this storage. */
uint64_t __offmap_alarms[1];

/* The double runs 32 teams of 8 threads at once. */
static void ordinary_region(void) {
#pragma omp target teams
  slowly(0, 0);
}

#pragma omp declare target
__attribute__((noipa)) static int with_large_frame(int at) {
  volatile char local[300 << 10];
  return local[at] = 1;
}
#pragma omp end declare target

/* 8 teams of 8 threads have 512 KiB each. */
static void large_frame_gets_room_and_fewer_teams(void) {
#pragma omp target teams
  with_large_frame(0);
}

static void heap_is_sized(void) {
  int (*get_limit)(size_t *, int) = control("cuCtxGetLimit");
  size_t bytes = 0;
  ordinary_region();
  CHECK(get_limit(&bytes, 2 /* CU_LIMIT_MALLOC_HEAP_SIZE */) == 0 && bytes == 64 << 20);
}

static void raise_alarm(int word, uint64_t bytes, int faults) {
  ordinary_region();
  CHECK(__offmap_alarms[0]);
  ((uint64_t *)__offmap_alarms[0])[word] = bytes;
#pragma omp target
  if (faults) device_abort();
}

static void stack_overflows(void) { raise_alarm(0, 128 << 10, 1); }
static void heap_runs_out(void) { raise_alarm(1, 4096, 1); }
static void refused_malloc_without_a_fault_is_silent(void) { raise_alarm(1, 4096, 0); }

CASES(CASE(ordinary_region), CASE(large_frame_gets_room_and_fewer_teams), CASE(heap_is_sized),
      CASE(stack_overflows), CASE(heap_runs_out), CASE(refused_malloc_without_a_fault_is_silent))
