/* OpenMP programs that end, or fail, with regions outstanding. These are the twins of the endings
   in acc_exits.c, output.c, shutdown.c, faults.c, threads.c and abandon.c that omp_nowait.c lacks.
   GCC's nvptx plugin ignores `nowait`, so under the layer nothing is left to abandon.

   flags: -fopenmp
   portable: yes

   case: empty
   case: copyout_to_dead_frame
   case: backlog
   report: launches == 200 and abandoned == 0

   case: pause_then_restart
   report: launches == 3
   case: forked_child_exits

   case: waited_region_prints_before_the_host
   stdout: region 7
   stdout: host
   case: drain_keeps_status_and_output
   status: 42
   stdout: unfinished line
   case: exit_from_another_thread
   status: 42
   stdout: unfinished line

   case: threads_launch_without_waiting_during_exit
   status: 5
   exits-within: 7
   case: threads_allocate_and_update_during_exit
   status: 5
   exits-within: 7

   case: fault_in_a_taskgroup
   portable: fails
   except: host layer
   status: 1
   stderr: libgomp: cu\w+Synchronize error:.*faulty.*
   case: fault_waited_through_a_dependence
   portable: fails
   except: host layer
   status: 1
   stderr: libgomp: cu\w+Synchronize error:.*faulty.*
   stderr?: libgomp: .*
   case: fault_waited_by_a_team
   portable: fails
   except: host layer
   status: 1
   stderr: libgomp: cu\w+Synchronize error:.*faulty.*

   case: abandon_keeps_status_and_output
   portable: no
   except: layer
   env: OFFMAP_FINI_TIMEOUT=100ms
   status: 42
   stdout: unfinished line
   stderr: offmap: abandoned.*
   exits-within: 2.5
   case: other_thread_waits_a_minute
   portable: no
   except: layer
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*
   exits-within: 2.5
   case: synchronous_region_of_another_thread_is_abandoned
   portable: no
   except: layer
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*
   exits-within: 2.5
   case: signal_handler_exits_during_a_wait
   portable: no
   except: layer
   env: OFFMAP_FINI_TIMEOUT=500ms
   status: 7
   stderr: offmap: abandoned.*
   exits-within: 2.5
   case: one_deadline_covers_all_devices
   portable: no
   only: no-gpu
   except: layer
   env: OFFMAP_HOST_DEVICES=4 DOUBLE_DEVICES=4 OFFMAP_FINI_TIMEOUT=1s
   stderr+: offmap: abandoned.*
   exits-within: 3
*/
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include "case.h"

static void empty(void) {
#pragma omp target nowait
  ;
}

static void copyout_to_dead_frame(void) {
  int local;
  download_later(&local, 7, SHORT);
}

static void backlog(void) {
  enum { N = 1 << 16 };
  float *a = calloc(N, sizeof *a);
  for (int step = 0; step < 200; step++) {
#pragma omp target map(to : a[0:N]) nowait
    a[step] += 1;
  }
}

/* A runtime may refuse to pause. Either way, the next region starts what it needs. */
static void pause_then_restart(void) {
  int result = 0;
#pragma omp target map(result)
  result++;
  omp_pause_resource(omp_pause_soft, omp_get_default_device());
#pragma omp target map(result)
  result++;
  CHECK(result == 2);
  store_later(device_int(), 1, SHORT);
}

static void forked_child_exits(void) {
  int status;
  store_later(device_int(), 1, SHORT);
  if (fork() == 0) exit(5);
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 5);
}

static void waited_region_prints_before_the_host(void) {
#pragma omp target nowait
  printf("region %d\n", slowly(7, BRIEF));
  wait_for_tasks();
  puts("host");
}

static void end_with_work(int ms) {
  store_later(device_int(), 1, ms);
  fputs("unfinished line", stdout);
  exit_status = 42;
}
static void drain_keeps_status_and_output(void) { end_with_work(SHORT); }
static void abandon_keeps_status_and_output(void) { end_with_work(VERY_LONG); }

static void *end_the_process(void *status) { exit((int)(long)status); }

static void exit_from_another_thread(void) {
  end_with_work(SHORT);
  pthread_join(start_thread(end_the_process, exit_status), NULL);
}

static atomic_int running;

static void exit_under(void *(*body)(void *)) {
  for (int i = 0; i < 4; i++) start_thread(body, 0);
  while (running < 4) usleep(1000);
  exit_status = 5;
}

static void *launch_for_ever(void *unused) {
  int *cell = device_int();
  store_later(cell, 1, 0);
  for (running++;; usleep(1000)) store_later(cell, 1, 0);
  return unused;
}

static void threads_launch_without_waiting_during_exit(void) { exit_under(launch_for_ever); }

static int resident[64];

static void *allocate_and_update_for_ever(void *unused) {
  int device = omp_get_default_device();
  for (running++;; usleep(100)) {
    omp_target_free(omp_target_alloc(4096, device), device);
#pragma omp target update from(resident)
  }
  return unused;
}

static void threads_allocate_and_update_during_exit(void) {
#pragma omp target enter data map(to : resident)
#pragma omp target
  resident[0] = 1;
  exit_under(allocate_and_update_for_ever);
}

static int link_in_the_chain;

static void faulty(void) {
#pragma omp target depend(out : link_in_the_chain) nowait
  if (slowly(1, BRIEF)) device_abort();
}

static void fault_in_a_taskgroup(void) {
#pragma omp taskgroup
  faulty();
}

static void fault_waited_through_a_dependence(void) {
  faulty();
#pragma omp target depend(in : link_in_the_chain) map(link_in_the_chain)
  link_in_the_chain++;
}

static void fault_waited_by_a_team(void) {
#pragma omp parallel num_threads(2)
#pragma omp single nowait
  faulty();
}

static void *launch_and_wait(void *unused) {
  store_later(device_int(), 1, VERY_LONG);
  wait_for_tasks();
  return unused;
}

static void *run_a_long_region(void *unused) {
  static int result;
#pragma omp target map(from : result)
  result = slowly(1, VERY_LONG);
  return unused;
}

static void leave_a_thread_blocked(void *(*body)(void *)) {
  fetch(device_int());
  start_thread(body, 0);
  usleep(SHORT * 1000);
}

static void other_thread_waits_a_minute(void) { leave_a_thread_blocked(launch_and_wait); }

static void synchronous_region_of_another_thread_is_abandoned(void) {
  leave_a_thread_blocked(run_a_long_region);
}

static void exit_on_signal(int number) {
  (void)number;
  mark_exit();
  exit(7);
}

static void signal_handler_exits_during_a_wait(void) {
  store_later(device_int(), 1, VERY_LONG);
  signal(SIGALRM, exit_on_signal);
  ualarm(SHORT * 1000, 0);
  wait_for_tasks();
}

static void one_deadline_covers_all_devices(void) {
  for (int device = 0; device < 4; device++) {
    omp_set_default_device(device);
    store_later(device_int(), 1, VERY_LONG);
  }
}

CASES(CASE(empty), CASE(copyout_to_dead_frame), CASE(backlog), CASE(pause_then_restart),
      CASE(forked_child_exits), CASE(waited_region_prints_before_the_host),
      CASE(drain_keeps_status_and_output), CASE(exit_from_another_thread),
      CASE(threads_launch_without_waiting_during_exit),
      CASE(threads_allocate_and_update_during_exit), CASE(fault_in_a_taskgroup),
      CASE(fault_waited_through_a_dependence), CASE(fault_waited_by_a_team),
      CASE(abandon_keeps_status_and_output), CASE(other_thread_waits_a_minute),
      CASE(synchronous_region_of_another_thread_is_abandoned),
      CASE(signal_handler_exits_during_a_wait), CASE(one_deadline_covers_all_devices))
