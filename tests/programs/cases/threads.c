/* Many threads, and several devices.

   flags: -fopenacc

   case: seven_threads_submit_to_their_own_queues
   stock: passes
   report: launches == 7 * 200 and active == 0
   case: seven_threads_submit_to_their_own_queues.async_downloads
   env: OFFMAP_ASYNC_DOWNLOADS=on
   case: seven_threads_submit_to_their_own_queues.no_pool
   env: OFFMAP_POOL=off
   case: seven_threads_submit_to_one_queue
   stock: passes
   report: launches == 7 * 200 and active == 0

   case: threads_launch_without_waiting_during_exit
   portable: yes
   status: 5
   report: abandoned == 0
   exits-within: 7
   case: threads_run_synchronous_regions_during_exit
   portable: yes
   status: 5
   report: abandoned == 0
   exits-within: 7
   case: threads_allocate_and_update_during_exit
   portable: yes
   status: 5
   exits-within: 7
   case: threads_poll_during_exit
   env: OFFMAP_FINI_TIMEOUT=500ms
   status: 5
   stderr: offmap: abandoned.*
   exits-within: 2.5

   case: each_thread_drives_its_own_device
   only: no-gpu
   env: OFFMAP_HOST_DEVICES=3 DOUBLE_DEVICES=3
   stock: passes
   report: devices == 3 and launches == 3 * 200

   case: one_thread_switches_between_devices
   only: no-gpu
   env: OFFMAP_HOST_DEVICES=2 DOUBLE_DEVICES=2
   stock: passes
   report: devices == 2 and launches == 4

   case: one_deadline_covers_all_devices
   only: no-gpu
   env: OFFMAP_HOST_DEVICES=4 DOUBLE_DEVICES=4 OFFMAP_FINI_TIMEOUT=1s
   stderr+: offmap: abandoned.*
   report: devices == 4 and abandoned >= 4
   exits-within: 3

   case: stalled_device_does_not_stop_the_others
   only: no-gpu
   env: OFFMAP_HOST_DEVICES=2 DOUBLE_DEVICES=2 OFFMAP_FINI_TIMEOUT=1s
   stderr: offmap: abandoned.*
   report: devices == 2 and abandoned >= 1 and drained >= 1
   exits-within: 3
*/
#include <stdatomic.h>
#include "case.h"

enum { ROUNDS = 200, WINDOW = 8, N = 64 };

/* Each region has blocks of its own, whose contents no other region shares. */
static void submit_and_check(int seed, int queue) {
  int in[WINDOW][N], out[WINDOW][N];
  for (int round = 0; round < ROUNDS; round += WINDOW) {
    for (int k = 0; k < WINDOW; k++) {
      int *from = in[k], *to = out[k];
      for (int i = 0; i < N; i++) from[i] = (seed * ROUNDS + round + k) * N + i;
#pragma acc parallel loop copyin(from[0:N]) copyout(to[0:N]) async(queue)
      for (int i = 0; i < N; i++) to[i] = -from[i];
    }
    acc_wait(queue);
    for (int k = 0; k < WINDOW; k++)
      for (int i = 0; i < N; i++) CHECK(out[k][i] == -in[k][i]);
  }
}

static void run_threads(int count, void *(*body)(void *)) {
  pthread_t threads[count];
  acc_init(acc_device_not_host);
  for (int i = 0; i < count; i++) threads[i] = start_thread(body, i);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void *on_own_queue(void *id) { return submit_and_check((long)id, (long)id), NULL; }
static void *on_one_queue(void *id) { return submit_and_check((long)id, 1), NULL; }

static void *on_own_device(void *id) {
  acc_set_device_num((long)id, acc_device_not_host);
  return on_one_queue(id);
}

static void seven_threads_submit_to_their_own_queues(void) { run_threads(7, on_own_queue); }
static void seven_threads_submit_to_one_queue(void) { run_threads(7, on_one_queue); }
static void each_thread_drives_its_own_device(void) { run_threads(3, on_own_device); }

static void one_thread_switches_between_devices(void) {
  for (int turn = 0; turn < 4; turn++) {
    int out[N];
    acc_set_device_num(turn % 2, acc_device_not_host);
#pragma acc parallel loop copyout(out)
    for (int i = 0; i < N; i++) out[i] = i;
    CHECK(out[N - 1] == N - 1);
  }
}

static atomic_int running;

static void *launch_for_ever(void *queue) {
  int *cell = device_int();
  store_later(cell, 1, 0, (long)queue);
  for (running++;; usleep(100)) store_later(cell, 1, 0, (long)queue);
  return NULL;
}

static void *poll_for_ever(void *queue) {
  acc_set_device_num(0, acc_device_not_host);
  for (running++;; usleep(100)) acc_async_test((long)queue);
  return NULL;
}

static int resident[N];

static void *allocate_and_update_for_ever(void *unused) {
  acc_set_device_num(0, acc_device_not_host);
  for (running++;; usleep(100)) {
    acc_free(acc_malloc(4096));
    acc_update_self(resident, sizeof resident);
    acc_get_property(0, acc_device_not_host, acc_property_free_memory);
  }
  return unused;
}

static void exit_under(void *(*body)(void *), int queue) {
  for (int i = 0; i < 4; i++) start_thread(body, queue);
  while (running < 4) usleep(1000);
  exit_status = 5;
}

static void stall(void) { store_later(device_int(), 1, VERY_LONG, 1); }

static void threads_launch_without_waiting_during_exit(void) { exit_under(launch_for_ever, 1); }

static void threads_run_synchronous_regions_during_exit(void) {
  exit_under(launch_for_ever, acc_async_sync);
}

static void linger(void) { usleep(BRIEF * 1000); }

static void threads_allocate_and_update_during_exit(void) {
  atexit(linger);
  store_later(acc_copyin(resident, sizeof resident), 1, 0, acc_async_sync);
  exit_under(allocate_and_update_for_ever, 0);
}

static void threads_poll_during_exit(void) {
  stall();
  exit_under(poll_for_ever, 1);
}

static void one_deadline_covers_all_devices(void) {
  for (int device = 0; device < 4; device++) {
    acc_set_device_num(device, acc_device_not_host);
    stall();
  }
}

static void *stall_and_wait(void *unused) {
  acc_set_device_num(0, acc_device_not_host);
  stall();
  running++;
  acc_wait_all();
  return unused;
}

static void stalled_device_does_not_stop_the_others(void) {
  start_thread(stall_and_wait, 0);
  while (!running) usleep(1000);
  on_own_device((void *)1);
  store_later(device_int(), 1, SHORT, 1);
}

CASES(CASE(seven_threads_submit_to_their_own_queues), CASE(seven_threads_submit_to_one_queue),
      CASE(threads_launch_without_waiting_during_exit),
      CASE(threads_run_synchronous_regions_during_exit), CASE(threads_poll_during_exit),
      CASE(threads_allocate_and_update_during_exit),
      CASE(each_thread_drives_its_own_device), CASE(one_deadline_covers_all_devices),
      CASE(stalled_device_does_not_stop_the_others), CASE(one_thread_switches_between_devices))
