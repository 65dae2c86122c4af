/* What is given up at exit, when, and what is said about it.

   flags: -fopenacc

   case: line_names_queue_kernel_and_bytes
   env: OFFMAP_FINI_TIMEOUT=1s
   stderr: offmap: abandoned(?=.*queue B)(?!.*queue A)(?=.*endless)(?=.*\d ?(bytes|\w?i?B)).*
   report: abandoned >= 1 and abandoned_bytes >= 1 << 20
   exits-within: 3

   case: one_deadline_covers_all_queues
   env: OFFMAP_FINI_TIMEOUT=1s
   stderr+: offmap: abandoned.*queue [A-Z].*
   report: abandoned >= 6
   exits-within: 3

   case: default_deadline_is_five_seconds
   only: host
   stderr: offmap: abandoned.*queue A.*
   exits-within: 7

   case: no_deadline_drains_everything
   env: OFFMAP_FINI_TIMEOUT=none
   report: drained >= 1 and abandoned == 0

   case: abandon_does_not_wait
   env: OFFMAP_FINI=abandon
   stderr: offmap: abandoned.*queue A.*
   report: abandoned >= 1
   exits-within: 2

   case: abandon_does_not_wait.no_pool
   env: OFFMAP_FINI=abandon OFFMAP_POOL=off
   stderr: offmap: abandoned.*queue A.*
   report: abandoned >= 1
   exits-within: 2

   case: abandon_with_nothing_active_is_silent
   env: OFFMAP_FINI=abandon
   report: active == 0

   case: synchronous_region_of_another_thread_is_abandoned
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*
   exits-within: 2.5

   case: large_download_of_a_single_copy_thread_is_abandoned
   except: layer
   env: OFFMAP_FINI_TIMEOUT=500ms OFFMAP_COPY_THREADS=1
   stderr: offmap: abandoned.*queue A.*
   exits-within: 2.5

   case: blocked_download_of_another_thread_is_abandoned
   Under the layer GCC's plugin makes the copy, and the driver blocks it past any deadline.
   except: layer
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*queue A.*
   exits-within: 2.5

   case: thread_held_up_by_a_full_queue_is_abandoned
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*queue A.*
   exits-within: 2.5

   case: signal_handler_exits_during_a_wait
   env: OFFMAP_FINI_TIMEOUT=500ms
   status: 7
   stderr: offmap: abandoned.*queue A.*
   exits-within: 2.5

   case: shutdown_in_an_exit_handler_keeps_the_deadline
   env: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned.*queue A.*
   exits-within: 2.5
*/
#include <signal.h>
#include "case.h"

static void endless(int queue) {
  static char scratch[1 << 20];
#pragma acc parallel num_gangs(1) create(scratch) async(queue)
  scratch[0] = slowly(1, VERY_LONG);
}

static void line_names_queue_kernel_and_bytes(void) {
  store_later(device_int(), 1, 0, 7);
  acc_wait(7);
  endless(3);
}

static void one_deadline_covers_all_queues(void) {
  int *cells[6];
  for (int queue = 0; queue < 6; queue++) cells[queue] = device_int();
  for (int queue = 0; queue < 6; queue++) store_later(cells[queue], 1, VERY_LONG, queue);
}

static void default_deadline_is_five_seconds(void) { endless(1); }
static void no_deadline_drains_everything(void) { store_later(device_int(), 1, SHORT, 1); }
static void abandon_does_not_wait(void) { endless(1); }

static void abandon_with_nothing_active_is_silent(void) {
  store_later(device_int(), 1, BRIEF, 1);
  acc_wait(1);
}

static void *download_much_later(void *queue) {
  static int result;
  download_later(&result, 1, VERY_LONG, (int)(long)queue);
  return NULL;
}

static void leave_a_thread_blocked(int queue) {
  store_later(device_int(), 1, 0, acc_async_sync);
  start_thread(download_much_later, queue);
  usleep(SHORT * 1000);
}

static void synchronous_region_of_another_thread_is_abandoned(void) {
  leave_a_thread_blocked(acc_async_sync);
}

/* The thread holds libgomp's lock on the device, which libgomp's exit handler needs. */
static void blocked_download_of_another_thread_is_abandoned(void) { leave_a_thread_blocked(1); }

static void *download_a_large_array(void *unused) {
  static char array[4 << 20];
  int *block = acc_malloc(sizeof array);
  store_later(block, 1, VERY_LONG, 1);
  acc_memcpy_from_device_async(array, block, sizeof array, 1);
  return unused;
}

/* The driver makes this copy, but must not be the one to wait for the kernel. */
static void large_download_of_a_single_copy_thread_is_abandoned(void) {
  store_later(device_int(), 1, 0, acc_async_sync);
  start_thread(download_a_large_array, 0);
  usleep(SHORT * 1000);
}

/* The driver blocks a submission to a stream that has about a thousand operations waiting. */
static void *fill_the_queue(void *unused) {
  int *cell = device_int();
  for (int i = 0; i < 5000; i++) store_later(cell, 1, 0, 1);
  return unused;
}

static void thread_held_up_by_a_full_queue_is_abandoned(void) {
  endless(1);
  start_thread(fill_the_queue, 0);
  usleep(SHORT * 1000);
}

static void exit_on_signal(int number) {
  (void)number;
  mark_exit();
  exit(7);
}

static void signal_handler_exits_during_a_wait(void) {
  endless(1);
  signal(SIGALRM, exit_on_signal);
  ualarm(SHORT * 1000, 0);
  acc_wait(1);
}

static void shut_down(void) { acc_shutdown(acc_device_nvidia); }

/* Registered before the device starts, so the deadline is already running when it is called. */
static void shutdown_in_an_exit_handler_keeps_the_deadline(void) {
  CHECK(acc_get_num_devices(acc_device_nvidia) > 0);
  atexit(shut_down);
  endless(1);
}

CASES(CASE(line_names_queue_kernel_and_bytes), CASE(one_deadline_covers_all_queues),
      CASE(default_deadline_is_five_seconds), CASE(no_deadline_drains_everything),
      CASE(abandon_does_not_wait), CASE(abandon_with_nothing_active_is_silent),
      CASE(synchronous_region_of_another_thread_is_abandoned),
      CASE(blocked_download_of_another_thread_is_abandoned), CASE(large_download_of_a_single_copy_thread_is_abandoned),
      CASE(thread_held_up_by_a_full_queue_is_abandoned), CASE(signal_handler_exits_during_a_wait),
      CASE(shutdown_in_an_exit_handler_keeps_the_deadline))
