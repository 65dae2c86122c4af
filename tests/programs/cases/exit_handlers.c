/* The program's own exit handlers. Handlers run in reverse, so where one is registered decides
   when it runs: an early one before the plugin's, a middle one between the plugin's and libgomp's,
   and a late one after the device has been finalised.

   flags: -fopenacc
   stdout: handler done
   report: abandoned == 0

   case: wait_in_early_handler
   portable: yes
   case: wait_in_early_handler.async_downloads
   env: OFFMAP_ASYNC_DOWNLOADS=on
   case: wait_in_middle_handler
   stock: passes
   case: wait_in_middle_handler.async_downloads
   env: OFFMAP_ASYNC_DOWNLOADS=on
   case: wait_in_late_handler
   portable: yes

   case: region_in_middle_handler
   portable: yes
   report: launches == 2

   case: early_wait_spares_dead_frame
   env: OFFMAP_ASYNC_DOWNLOADS=on
   stock: passes
   case: middle_wait_spares_dead_frame
   env: OFFMAP_ASYNC_DOWNLOADS=on
   stock: passes
   case: fini_starts_no_download
   except: layer
   env: OFFMAP_ASYNC_DOWNLOADS=on

   case: early_handler_joins_launching_threads
   portable: yes
   case: middle_handler_joins_launching_threads
   stock: passes
   case: late_handler_joins_launching_threads
   portable: yes
   exits-within: 7

   case: late_handler_unmaps
   portable: yes

   case: shutdown_in_early_handler_has_no_deadline
   env: OFFMAP_FINI=abandon
*/
#include <stdatomic.h>
#include "case.h"

enum when { EARLY, MIDDLE, LATE };

static void (*handler)(void);

static void run_handler(void) {
  handler();
  puts("handler done");
}

static void start_with_handler(enum when when, void (*body)(void)) {
  handler = body;
  if (when == LATE) atexit(run_handler);
  CHECK(acc_get_num_devices(acc_device_not_host) > 0);
  if (when == MIDDLE) atexit(run_handler);
  acc_init(acc_device_not_host);
  if (when == EARLY) atexit(run_handler);
}

static int result;

static void wait_for_result(void) {
  acc_wait(1);
  CHECK(result == 7);
}

static void wait_in_handler(enum when when) {
  start_with_handler(when, wait_for_result);
  download_later(&result, 7, BRIEF, 1);
}
static void wait_in_early_handler(void) { wait_in_handler(EARLY); }
static void wait_in_middle_handler(void) { wait_in_handler(MIDDLE); }
static void wait_in_late_handler(void) { wait_in_handler(LATE); }

static void compute_result(void) {
  download_later(&result, 7, 0, 1);
  wait_for_result();
}

static void region_in_middle_handler(void) {
  start_with_handler(MIDDLE, compute_result);
  store_later(device_int(), 1, BRIEF, 1);
}

enum { FRAME = 1 << 14 };

static __attribute__((noinline)) void download_to_own_frame(void) {
  int local[FRAME];
#pragma acc parallel num_gangs(1) copyout(local) async(1)
  {
    int value = slowly(7, SHORT);
    for (int i = 0; i < FRAME; i++) local[i] = value;
  }
}

/* The canary covers the stack where most of the dead frame was. */
static void wait_under_canary(void) {
  volatile int canary[2 * FRAME];
  for (int i = 0; i < 2 * FRAME; i++) canary[i] = -1;
  acc_wait(1);
  for (int i = 0; i < 2 * FRAME; i++) CHECK(canary[i] == -1);
}

static void early_wait_spares_dead_frame(void) {
  start_with_handler(EARLY, wait_under_canary);
  download_to_own_frame();
}

static void middle_wait_spares_dead_frame(void) {
  start_with_handler(MIDDLE, wait_under_canary);
  download_to_own_frame();
}

static void expect_no_result(void) { CHECK(result == 0); }

static void fini_starts_no_download(void) {
  start_with_handler(LATE, expect_no_result);
  download_later(&result, 7, SHORT, 1);
}

enum { THREADS = 4 };
static pthread_t threads[THREADS];
static atomic_int stopping, running;

static void *launch_until_stopped(void *queue) {
  int answer;
  for (int round = 0; !stopping; round++) {
    download_later(&answer, round, 0, (int)(long)queue);
    acc_wait((int)(long)queue);
    if (round == 0) running++;
  }
  return NULL;
}

static void stop_and_join(void) {
  /* Long enough for every thread to come to the plugin again. */
  usleep(BRIEF * 1000);
  stopping = 1;
  for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void join_in_handler(enum when when) {
  start_with_handler(when, stop_and_join);
  for (int i = 0; i < THREADS; i++) threads[i] = start_thread(launch_until_stopped, i + 1);
  while (running < THREADS) usleep(1000);
}
static void early_handler_joins_launching_threads(void) { join_in_handler(EARLY); }
static void middle_handler_joins_launching_threads(void) { join_in_handler(MIDDLE); }
static void late_handler_joins_launching_threads(void) { join_in_handler(LATE); }

static int *cell;

static void release_everything(void) {
  acc_delete(&result, sizeof result);
  acc_free(cell);
}

static void late_handler_unmaps(void) {
  start_with_handler(LATE, release_everything);
  acc_copyin(&result, sizeof result);
  store_later(cell = device_int(), 1, BRIEF, 1);
}

static void shut_down(void) { acc_shutdown(acc_device_not_host); }

static void shutdown_in_early_handler_has_no_deadline(void) {
  start_with_handler(EARLY, shut_down);
  store_later(device_int(), 1, SHORT, 1);
}

CASES(CASE(wait_in_early_handler), CASE(wait_in_middle_handler), CASE(wait_in_late_handler),
      CASE(region_in_middle_handler), CASE(early_wait_spares_dead_frame),
      CASE(middle_wait_spares_dead_frame), CASE(fini_starts_no_download),
      CASE(early_handler_joins_launching_threads), CASE(middle_handler_joins_launching_threads),
      CASE(late_handler_joins_launching_threads), CASE(late_handler_unmaps),
      CASE(shutdown_in_early_handler_has_no_deadline))
