/* Exits that libgomp, the driver or a stopped thread would hold up for ever. Each must end soon after
   the deadline, with the program's status, its buffered output and its other exit handlers.

   flags: -fopenacc
   env: OFFMAP_FINI_TIMEOUT=500ms DOUBLE_ALLOW=leak,free,callback,context
   status: 7
   stdout: buffered
   stdout: the last handler ran
   exits-within: 2.5

   case: exit_under_libgomps_device_lock
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   report: launches == 1
   case: exit_under_libgomps_device_lock.no_deadline
   except: example
   env: OFFMAP_FINI_TIMEOUT=none
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: signal_handler_exits_during_a_wait
   report: launches == 2
   stderr: offmap: exit is stuck .*
   stderr?: offmap: abandoned.*
   case: signal_handler_exits_during_a_region
   env@no-gpu: OFFMAP_FINI_TIMEOUT=30s
   stderr?: offmap: exit is stuck .*
   stderr?@gpu: offmap: abandoned.*
   case: slow_handlers_outlast_a_stuck_exit
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   exits-within: 9
   most-repeats: 1
   case: slow_handler_has_blocked_all_signals
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   exits-within: 9
   most-repeats: 1
   case: first_handler_needs_the_lost_lock
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: first_handler_needs_the_lost_lock_after_another_thread_counted
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: handler_waits_for_a_stream_that_needs_a_lost_lock
   only: host
   stderr: offmap: exit is stuck in the device's driver or plugin.*
   stderr?: offmap: abandoned.*
   exits-within: 9
   case: handler_waits_for_a_slow_stream_after_a_signal
   only: host
   env: OFFMAP_FINI_TIMEOUT=10ms
   stderr?: offmap: exit is stuck .*
   exits-within: 9
   most-repeats: 1
   case: many_handlers_need_the_lost_lock
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: child_is_forked_under_libgomps_lock
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: handler_needs_the_lock_of_a_stopped_thread
   stderr: offmap: an exit handler waits for a thread that was ended at a launch.*
   case: handler_waits_for_the_result_of_a_stopped_thread
   stderr: offmap: an exit handler waits for a thread that was ended at a launch.*
   case: handler_waits_for_a_stopped_thread_beside_idle_ones
   stderr: offmap: an exit handler waits for a thread that was ended at a launch.*
   case: parallel_region_of_a_handler_needs_the_lost_lock
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: handler_joins_a_thread_that_needs_the_lost_lock
   except: example
   stderr: offmap: exit is stuck on a lock that will never be released.*
   case: child_of_a_worker_needs_the_lost_lock
   except: example
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: handler_after_the_drain_has_another_thread_launch
   case: thread_enters_libgomp_after_fini
   case: thread_maps_data_after_fini
   stderr?: .*Assertion.*
   stderr?: offmap: exit is stuck .*
   case: main_thread_ends_first
   status: 0
   except: layer
   case: main_thread_ends_last
   status: 0
   except: layer
   case: main_thread_ends_first_in_a_program_named_like_offmaps_threads
   status: 0
   except: layer
   case: child_of_the_counting_thread_starts_the_device
   only: host
   case: child_of_another_thread_starts_the_device
   only: host
*/
#include <acc_prof.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio_ext.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include "case.h"

static int *cell;
static int mapped[64];
static sem_t request, answer;

static void last_handler(void) { puts("the last handler ran"); }

/* Registers the handlers that run after libgomp's and just before it, and uses the device. */
static void begin(void (*late)(void), void (*early)(void)) {
  printf("buffered\n");
  exit_status = 7;
  sem_init(&request, 0, 0);
  sem_init(&answer, 0, 0);
  atexit(last_handler);
  if (late) atexit(late);
  acc_get_num_devices(acc_device_nvidia);
  if (early) atexit(early);
  store_later(cell = device_int(), 1, 0, acc_async_sync);
}

static void quit(int signal) {
  (void)signal;
  mark_exit();
  exit(exit_status);
}

static void quit_in(int ms) {
  signal(SIGALRM, quit);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = ms * 1000}, NULL);
}

/* libgomp reports an allocation to the profiler while it holds the device's lock. The example plugin
   sends no profiling events. */
static void (*on_allocation)(int);

static void profile(acc_prof_info *info, acc_event_info *event, acc_api_info *api) {
  (void)info, (void)event, (void)api;
  on_allocation(0);
}

static void under_device_lock(void (*action)(int)) {
  on_allocation = action;
  acc_prof_register(acc_ev_alloc, profile, acc_reg);
#pragma acc enter data create(mapped)
}

static void exit_under_libgomps_device_lock(void) {
  begin(NULL, NULL);
  under_device_lock(quit);
}

static void signal_handler_exits_during_a_wait(void) {
  begin(NULL, NULL);
  store_later(cell, 1, VERY_LONG, 1);
  quit_in(200);
#pragma acc wait
}

static void signal_handler_exits_during_a_region(void) {
  begin(NULL, NULL);
  for (quit_in(BRIEF);;) store_later(cell, 1, SHORT, acc_async_sync);
}

static void *write_checkpoint(void *unused) {
  CHECK(usleep(900000) == 0);
  return unused;
}

/* It sleeps, and then waits without a timeout for another thread. */
static void slow_handler(void) {
  write_checkpoint(NULL);
  CHECK(pthread_join(start_thread(write_checkpoint, 0), NULL) == 0);
  mapped[0]++;
}

static void slow_last_handler(void) {
  slow_handler();
  if (mapped[0] == 2) last_handler();
}

static void slow_handlers_outlast_a_stuck_exit(void) {
  printf("buffered\n");
  exit_status = 7;
  atexit(slow_last_handler);
  acc_get_num_devices(acc_device_nvidia);
  atexit(slow_handler);
  store_later(device_int(), 1, 0, acc_async_sync);
  under_device_lock(quit);
}

static void slow_handler_without_signals(void) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  slow_handler();
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void slow_handler_has_blocked_all_signals(void) {
  begin(NULL, slow_handler_without_signals);
  under_device_lock(quit);
}

static void take_device_lock(void) { acc_is_present(mapped, sizeof mapped); }

/* Registered after the device has started, so it runs before any handler of offmap's. */
static void first_handler_needs_the_lost_lock(void) {
  begin(NULL, NULL);
  atexit(take_device_lock);
  under_device_lock(quit);
}

/* Each stands for the destructor of a global array. */
static void many_handlers_need_the_lost_lock(void) {
  for (int i = 0; i < 100; i++) atexit(take_device_lock);
  begin(NULL, NULL);
  under_device_lock(quit);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#pragma acc routine seq
static void lock_on_the_host(int (*take)(pthread_mutex_t *), pthread_mutex_t *mutex) {
  if (IS_HOST_CODE) take(mutex);
}

static void region_on_the_default_queue(void) { store_later(cell, 1, 0, acc_async_sync); }

/* No test can choose to interrupt offmap under a lock. So the host device's thread runs a kernel that
   needs a lock of the interrupted thread's. */
static void handler_waits_for_a_stream_that_needs_a_lost_lock(void) {
  begin(NULL, NULL);
  atexit(region_on_the_default_queue);
  pthread_mutex_lock(&lock);
  long take = (long)pthread_mutex_lock, mutex = (long)&lock;
  quit_in(200);
#pragma acc parallel num_gangs(1)
  lock_on_the_host((int (*)(pthread_mutex_t *))take, (pthread_mutex_t *)mutex);
}

static void checkpoint_after_a_slow_region(void) {
  store_later(cell, 9, 2500, acc_async_sync);
  CHECK(fetch(cell) == 9);
  last_handler();
}

static void handler_waits_for_a_slow_stream_after_a_signal(void) {
  printf("buffered\n");
  exit_status = 7;
  store_later(cell = device_int(), 1, 0, acc_async_sync);
  atexit(checkpoint_after_a_slow_region);
  quit_in(SHORT / 2);
  for (;;) store_later(cell, 1, 2 * SHORT, acc_async_sync);
}

static void hold_until_answered(int unused) {
  (void)unused;
  sem_post(&request);
  sem_wait(&answer);
}

static void *hold_device_lock(void *unused) {
  under_device_lock(hold_until_answered);
  return unused;
}

/* The child has printed everything. */
static void await_child(int wanted) {
  int status;
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == wanted);
  __fpurge(stdout);
  close(STDOUT_FILENO);
}

static void *fork_under_device_lock(void *unused) {
  take_device_lock();
  pthread_t holder = start_thread(hold_device_lock, 0);
  sem_wait(&request);
  if (fork() == 0) quit(0);
  await_child(7);
  sem_post(&answer);
  pthread_join(holder, NULL);
  return unused;
}

static void child_is_forked_under_libgomps_lock(void) {
  begin(NULL, NULL);
  fork_under_device_lock(NULL);
}

/* The handler runs before any of offmap's, and the forking thread is not the main one. */
static void child_of_a_worker_needs_the_lost_lock(void) {
  begin(NULL, NULL);
  atexit(take_device_lock);
  pthread_join(start_thread(fork_under_device_lock, 0), NULL);
}

/* GCC cannot offload both models in one program, so this is what it makes of `#pragma omp parallel`. */
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);

static void take_device_lock_in_a_team(void *unused) {
  (void)unused;
  take_device_lock();
}

static void take_device_lock_in_parallel(void) { GOMP_parallel(take_device_lock_in_a_team, NULL, 2, 0); }

static void parallel_region_of_a_handler_needs_the_lost_lock(void) {
  begin(NULL, NULL);
  atexit(take_device_lock_in_parallel);
  under_device_lock(quit);
}

static pthread_t sleeper;

static void wake_the_sleeper(void) {
  sem_post(&request);
  pthread_join(sleeper, NULL);
}

static void *take_device_lock_on_request(void *unused) {
  take_device_lock();
  sem_post(&answer);
  sem_wait(&request);
  take_device_lock();
  return unused;
}

static void handler_joins_a_thread_that_needs_the_lost_lock(void) {
  begin(NULL, NULL);
  sleeper = start_thread(take_device_lock_on_request, 0);
  sem_wait(&answer);
  atexit(wake_the_sleeper);
  under_device_lock(quit);
}

static void *launch_under_lock(void *unused) {
  pthread_mutex_lock(&lock);
  for (sem_post(&request);;) store_later(cell, 1, 0, acc_async_sync);
  return unused;
}

static void *stay_awake(void *unused) {
  for (;;) usleep(10000);
  return unused;
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void await_answer(void) { sem_wait(&answer); }

static void exit_while_a_thread_launches(void (*late)(void), void (*early)(void)) {
  begin(late, early);
  start_thread(launch_under_lock, 0);
  sem_wait(&request);
  usleep(BRIEF * 1000);
}

static void handler_needs_the_lock_of_a_stopped_thread(void) {
  start_thread(stay_awake, 0);
  exit_while_a_thread_launches(take_lock, NULL);
}

static void handler_waits_for_the_result_of_a_stopped_thread(void) { exit_while_a_thread_launches(await_answer, NULL); }

/* This handler runs before fini, while offmap's own threads are still there. */
static void handler_waits_for_a_stopped_thread_beside_idle_ones(void) { exit_while_a_thread_launches(NULL, await_answer); }

static void *launch_on_request(void *unused) {
  sem_wait(&request);
#pragma acc parallel num_gangs(1) copy(mapped)
  mapped[0] = 42;
  sem_post(&answer);
  return unused;
}

static void ask_for_a_launch(void) {
  sem_post(&request);
  sem_wait(&answer);
  CHECK(mapped[0] == 42);
}

static void handler_after_the_drain_has_another_thread_launch(void) {
  begin(NULL, ask_for_a_launch);
  start_thread(launch_on_request, 0);
}

/* The thread has used the device before, so libgomp does not ask the plugin about it. */
static void *sleep_then(void *launches) {
  store_later(cell, 1, 0, acc_async_sync);
  sem_post(&answer);
  if (launches) return launch_on_request(NULL);
  sem_wait(&request);
  return acc_copyin(mapped, sizeof mapped);
}

static void exit_while_a_thread_sleeps(long launches) {
  begin(wake_the_sleeper, NULL);
  sleeper = start_thread(sleep_then, launches);
  sem_wait(&answer);
}

static void thread_enters_libgomp_after_fini(void) { exit_while_a_thread_sleeps(1); }
static void thread_maps_data_after_fini(void) { exit_while_a_thread_sleeps(0); }

static void *outlive_main(void *unused) {
  usleep(SHORT * 1000);
  store_later(cell, 2, 0, 1);
  acc_wait(1);
  CHECK(fetch(cell) == 2);
  mark_exit();
  return unused;
}

static void main_thread_ends_first(void) {
  begin(NULL, NULL);
  start_thread(outlive_main, 0);
  pthread_exit(NULL);
}

static void main_thread_ends_last(void) {
  begin(NULL, NULL);
  store_later(cell, 2, BRIEF, 1);
  mark_exit();
  pthread_exit(NULL);
}

static void main_thread_ends_first_in_a_program_named_like_offmaps_threads(void) {
  prctl(PR_SET_NAME, "offmap-solver");
  main_thread_ends_first();
}

static void *launch(void *unused) {
  store_later(cell, 1, 0, acc_async_sync);
  return unused;
}

static void fork_and_start_the_device(void) {
  exit_status = 7;
  if (fork() != 0) return await_child(0);
  begin(NULL, NULL);
  for (int i = 0; i < 8; i++) pthread_join(start_thread(launch, 0), NULL);
  launch(NULL);
  pthread_exit(NULL);
}

static void child_of_the_counting_thread_starts_the_device(void) {
  acc_get_num_devices(acc_device_nvidia);
  fork_and_start_the_device();
}

static void *count_and_stay(void *unused) {
  acc_get_num_devices(acc_device_nvidia);
  sem_post(&answer);
  return stay_awake(unused);
}

static void count_on_another_thread(void) {
  start_thread(count_and_stay, 0);
  sem_wait(&answer);
}

static void first_handler_needs_the_lost_lock_after_another_thread_counted(void) {
  count_on_another_thread();
  first_handler_needs_the_lost_lock();
}

static void child_of_another_thread_starts_the_device(void) {
  count_on_another_thread();
  fork_and_start_the_device();
}

CASES(CASE(exit_under_libgomps_device_lock), CASE(signal_handler_exits_during_a_wait),
      CASE(signal_handler_exits_during_a_region), CASE(slow_handlers_outlast_a_stuck_exit),
      CASE(child_is_forked_under_libgomps_lock), CASE(handler_needs_the_lock_of_a_stopped_thread),
      CASE(handler_waits_for_the_result_of_a_stopped_thread), CASE(child_of_a_worker_needs_the_lost_lock),
      CASE(handler_waits_for_a_stopped_thread_beside_idle_ones), CASE(parallel_region_of_a_handler_needs_the_lost_lock),
      CASE(handler_joins_a_thread_that_needs_the_lost_lock),
      CASE(handler_after_the_drain_has_another_thread_launch), CASE(thread_enters_libgomp_after_fini),
      CASE(thread_maps_data_after_fini), CASE(main_thread_ends_first), CASE(main_thread_ends_last),
      CASE(slow_handler_has_blocked_all_signals), CASE(first_handler_needs_the_lost_lock),
      CASE(first_handler_needs_the_lost_lock_after_another_thread_counted),
      CASE(handler_waits_for_a_stream_that_needs_a_lost_lock), CASE(handler_waits_for_a_slow_stream_after_a_signal),
      CASE(many_handlers_need_the_lost_lock), CASE(main_thread_ends_first_in_a_program_named_like_offmaps_threads),
      CASE(child_of_the_counting_thread_starts_the_device), CASE(child_of_another_thread_starts_the_device))
