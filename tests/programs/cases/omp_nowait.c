/* OpenMP regions that are still running at exit. libgomp itself waits for a `nowait` region at the
   end of a parallel region, but not at the end of main.

   flags: -fopenmp

   case: running_at_exit
   portable: yes
   except: layer
   report: drained >= 1 and abandoned == 0
   case: running_at_exit.nowait_off
   env: OFFMAP_NOWAIT=off
   report: active == 0

   case: endless_at_exit
   except: layer
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*endless_at_exit.*
   report: abandoned >= 1
   exits-within: 2.5

   case: drained_region_prints
   portable: yes
   stdout: region 7

   case: forgotten_taskwait.nowait_off
   env: OFFMAP_NOWAIT=off
   stock: passes

   case: dependences_are_kept
   stock: passes
   report: launches == 12
   case: dependences_are_kept.nowait_off
   env: OFFMAP_NOWAIT=off

   case: regions_share_what_the_first_one_maps
   stock: passes

   case: freed_block_is_not_reused_while_in_use
   stock: passes

   case: check_holds_a_region_back
   only: host
   env: OFFMAP_CHECK=on

   case: threads_offload_during_exit
   portable: yes
   status: 5
   exits-within: 7
   case: one_thread_of_a_team_exits
   portable: yes
   status: 5
   exits-within: 7

   case: fault_in_a_region.layer
   only: layer
   status: 1
   stderr: libgomp: cu(Ctx|Stream)Synchronize error: .*
   case: fault_in_a_region
   portable: fails
   except: host layer
   status: 1
   stderr: libgomp: cu\w+Synchronize error:.*faulty.*
   case: fault_before_taskwait
   portable: fails
   except: host layer
   status: 1
   stderr: libgomp: cu\w+Synchronize error:.*faulty.*
   stderr?: libgomp: Copying of .*
   case: fault_never_waited_for
   portable: may-fail
   except: host layer
   status: 3
   stderr: libgomp: cuStreamSynchronize error:.*faulty.*
*/
#include <stdatomic.h>
#include "case.h"

static int result;

static void compute_later(int value, int ms) {
#pragma omp target map(from: result) nowait
  result = slowly(value, ms);
}

static void check_holds_a_region_back(void) {
  for (int round = 0; round < 3; round++) {
    double submitted = omp_get_wtime(), started;
#pragma omp target map(from: started) nowait
    started = omp_get_wtime();
#pragma omp taskwait
    CHECK(started - submitted >= 0.005);
  }
}

static void running_at_exit(void) { compute_later(7, SHORT); }

static void endless_at_exit(void) {
#pragma omp target map(from: result) nowait
  result = slowly(7, VERY_LONG);
}

static void drained_region_prints(void) {
#pragma omp target nowait
  printf("region %d\n", slowly(7, BRIEF));
}

static void forgotten_taskwait(void) {
  compute_later(7, BRIEF);
  CHECK(result == 7);
}

static void dependences_are_kept(void) {
  int chains[4] = {0};
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int digit = 1; digit <= 3; digit++)
    for (int k = 0; k < 4; k++) {
#pragma omp target map(chains[k:1]) depend(inout: chains[k]) nowait
      chains[k] = 10 * chains[k] + slowly(digit, 4 - digit);
    }
  for (int k = 0; k < 4; k++) CHECK(chains[k] == 123);
}

static void regions_share_what_the_first_one_maps(void) {
  for (int round = 0; round < 50; round++) {
    int shared[2] = {round, round}, seen[2];
    for (int k = 0; k < 2; k++) {
#pragma omp target map(to: shared) map(from: seen[k:1]) nowait
      seen[k] = slowly(0, 1) + shared[k];
    }
#pragma omp taskwait
    CHECK(seen[0] == round && seen[1] == round);
  }
}

static void freed_block_is_not_reused_while_in_use(void) {
  int *old = omp_target_alloc(LARGE, 0), seen = 0;
#pragma omp target is_device_ptr(old) nowait
  *old = slowly(1, SHORT);
  omp_target_free(old, 0);
  int *new = omp_target_alloc(LARGE, 0);
#pragma omp target is_device_ptr(new)
  *new = 2;
#pragma omp taskwait
#pragma omp target is_device_ptr(new) map(from: seen)
  seen = *new;
  CHECK(seen == 2);
}

static atomic_int running;

static void *offload_for_ever(void *unused) {
  for (int rounds = 0;;) {
#pragma omp target map(rounds)
    rounds++;
    if (rounds == 1) running++;
  }
  return unused;
}

static void threads_offload_during_exit(void) {
  for (int i = 0; i < 4; i++) start_thread(offload_for_ever, 0);
  while (running < 4) usleep(1000);
  exit_status = 5;
}

static void one_thread_of_a_team_exits(void) {
#pragma omp parallel num_threads(4)
  {
    if (omp_get_thread_num() != 3) offload_for_ever(NULL);
    while (running < 3) usleep(1000);
    mark_exit();
    exit(5);
  }
}

static void faulty(void) {
#pragma omp target
  if (slowly(1, BRIEF)) device_abort();
}

static void faulty_later(void) {
#pragma omp target nowait
  if (slowly(1, BRIEF)) device_abort();
}

static void fault_in_a_region(void) { faulty(); }

static void fault_before_taskwait(void) {
  faulty_later();
#pragma omp taskwait
}

static void fault_never_waited_for(void) {
  faulty_later();
  exit_status = 3;
}

CASES(CASE(running_at_exit), CASE(endless_at_exit), CASE(drained_region_prints),
      CASE(forgotten_taskwait), CASE(dependences_are_kept),
      CASE(regions_share_what_the_first_one_maps),
      CASE(freed_block_is_not_reused_while_in_use), CASE(threads_offload_during_exit),
      CASE(one_thread_of_a_team_exits), CASE(fault_in_a_region), CASE(fault_before_taskwait),
      CASE(fault_never_waited_for), CASE(check_holds_a_region_back))
