/* How the plugin uses the driver under OpenACC.

   flags: -fopenacc
   only: double

   case: warm_regions_cost_no_driver_allocation
   except: layer
   case: warm_regions_cost_no_driver_allocation.async_downloads
   except: layer
   env: OFFMAP_ASYNC_DOWNLOADS=on

   case: block_in_use_is_not_handed_out

   case: small_data_mapped_again_finds_its_old_contents
   except: layer


   case: drivers_memory_can_be_freed

   case: own_write_after_a_kernel_is_downloaded

   case: small_upload_follows_a_download_to_a_pinned_stack

   case: one_thread_leaves_a_large_download_to_the_driver
   env: OFFMAP_COPY_THREADS=1
   report: downloaded_bytes >= 80 << 20
   except: layer

   case: drain_returns_everything
   except: layer
   report: drained >= 1

   case: abandoned_blocks_are_never_freed
   env: OFFMAP_FINI_TIMEOUT=50ms
   stderr: offmap: abandoned.*
   report: abandoned >= 1
   case: abandoned_blocks_are_never_freed.at_once
   env: OFFMAP_FINI=abandon
   stderr: offmap: abandoned.*
   report: abandoned >= 1
   case: abandoned_blocks_are_never_freed.no_pool
   env: OFFMAP_FINI=abandon OFFMAP_POOL=off
   stderr: offmap: abandoned.*
   report: abandoned >= 1

   case: launch_hook_calls_back_on_each_device
   env: DOUBLE_DEVICES=3
   report: devices == 3 and launches == 3 * 20

   case: launch_hook_calls_back_on_each_queue
   report: launches == 3 * 20

   case: stalled_device_does_not_stop_the_others
   env: DOUBLE_DEVICES=2 DOUBLE_MEMORY=256M
   report: devices == 2
*/
#include <stdatomic.h>
#include "controls.h"

static void own_write_after_a_kernel_is_downloaded(void) {
  for (int step = 0; step < 4; step++) {
    int value = 0, later = 100 + step;
#pragma acc data copy(value)
    {
#pragma acc parallel num_gangs(1) present(value)
      value = step;
      int (*upload)(void *, const void *, size_t) = control("cuMemcpyHtoD_v2");
      CHECK(upload(acc_deviceptr(&value), &later, sizeof later) == 0);
    }
    CHECK(value == later);
  }
}

static void mixed_round(void) {
  static char scratch[4 << 20];
  int in = 3, out = 0;
  for (int queue = 1; queue <= 2; queue++) {
#pragma acc parallel num_gangs(1) create(scratch) copyin(in) copyout(out) async(queue)
    out = scratch[0] = in;
    acc_wait_async(queue, 3 - queue);
    acc_wait(3 - queue);
  }
#pragma acc parallel num_gangs(1) copy(out)
  out++;
  CHECK(out == 4);
  acc_free(acc_malloc(1 << 20));
}

static void warm_regions_cost_no_driver_allocation(void) {
  expect_no_driver_cost_when_warm(mixed_round);
}

static void block_in_use_is_not_handed_out(void) {
  start_and_hold(0);
  int *small = device_int(), *large = acc_malloc(LARGE);
  store_later(small, 1, 0, 1);
  store_later(large, 1, 0, 1);
  acc_free(small);
  acc_free(large);
  CHECK(acc_malloc(LARGE) != large);
  for (int i = 0; i < 10000; i++) CHECK(device_int() != small);
  DOUBLE(hold_device)(0, 0);
}

static void small_data_mapped_again_finds_its_old_contents(void) {
  int data[8] = {7}, seen = 0;
  mixed_round();
#pragma acc data copyin(data)
  fetch(acc_deviceptr(data));
#pragma acc data create(data)
  seen = fetch(acc_deviceptr(data));
  CHECK(seen == 7);
}

static void drivers_memory_can_be_freed(void) {
  int (*allocate)(int **, size_t) = control("cuMemAlloc_v2"), *block;
  mixed_round();
  size_t before = DOUBLE(allocated)(0);
  CHECK(allocate(&block, LARGE) == 0);
  store_later(block, 1, BRIEF, acc_async_sync);
  acc_free(block);
  CHECK(DOUBLE(allocated)(0) < before + LARGE);
}

static void small_upload_follows_a_download_to_a_pinned_stack(void) {
  int (*pin)(void *, size_t, unsigned) = control("cuMemHostRegister_v2");
  int (*unpin)(void *) = control("cuMemHostUnregister");
  int *cell = device_int(), value[1] = {0};
  CHECK(pin(value, sizeof value, 0) == 0);
  for (int step = 1; step <= 6; step++) {
    store_later(cell, step, 5, 1);
    acc_memcpy_from_device_async(value, cell, sizeof value, 1);
#pragma acc parallel num_gangs(1) copyin(value) deviceptr(cell) async(1)
    *cell = value[0];
    acc_wait(1);
    CHECK(fetch(cell) == step);
  }
  unpin(value);
}

static void expect_nothing_left(void) { CHECK(DOUBLE(live)(0) == 0); }

static void drain_returns_everything(void) {
  atexit(expect_nothing_left);
  mixed_round();
  store_later(device_int(), 1, SHORT, 1);
}

static int *abandoned;

/* The abandoned kernel runs at last, and its memory must still be there. */
static void expect_block_kept(void) {
  acc_free(abandoned);
  DOUBLE(hold_device)(0, 0);
  CHECK(DOUBLE(allocated)(0) >= 1 << 20);
  while (*(volatile int *)abandoned != 7) usleep(1000);
}

static void abandoned_blocks_are_never_freed(void) {
  atexit(expect_block_kept);
  start_and_hold(0);
  store_later(abandoned = acc_malloc(1 << 20), 7, 0, 1);
}

enum { THREADS = 3 };
static pthread_barrier_t all_in_a_launch;
static _Thread_local int own_queue;

/* The barrier opens only if no launch holds a lock that another launch needs. */
static void profile(void *data, int device, const char *kernel) {
  (void)data;
  if (!strstr(kernel, "store_later")) return;
  pthread_barrier_wait(&all_in_a_launch);
  CHECK(acc_get_device_num(acc_device_nvidia) == device);
  acc_free(device_int());
  acc_async_test(own_queue);
  CHECK(acc_get_property(device, acc_device_nvidia, acc_property_free_memory) > 0);
}

static void launch_under_hook(int device, int queue) {
  acc_set_device_num(device, acc_device_nvidia);
  int *cell = device_int();
  for (int i = 1; i <= 20; i++) store_later(cell, i, 0, own_queue = queue);
  acc_wait(queue);
  CHECK(fetch(cell) == 20);
}

static void *on_own_device(void *id) { return launch_under_hook((long)id, 1), NULL; }
static void *on_own_queue(void *id) { return launch_under_hook(0, (long)id), NULL; }

static void run_under_hook(void *(*body)(void *)) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&all_in_a_launch, NULL, THREADS);
  DOUBLE(on_launch)(profile, NULL);
  for (int i = 0; i < THREADS; i++) threads[i] = start_thread(body, i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void launch_hook_calls_back_on_each_device(void) { run_under_hook(on_own_device); }
static void launch_hook_calls_back_on_each_queue(void) { run_under_hook(on_own_queue); }

static atomic_int stalled, resumed;

static void *wait_for_memory(void *unused) {
  start_and_hold(0);
  int *most = acc_malloc(160 << 20);
  store_later(most, 1, 0, 1);
  stalled = 1;
  acc_free(most);
  CHECK(acc_malloc(160 << 20));
  resumed = 1;
  return unused;
}

static void stalled_device_does_not_stop_the_others(void) {
  pthread_t thread = start_thread(wait_for_memory, 0);
  while (!stalled) usleep(1000);
  usleep(BRIEF * 1000);
  acc_set_device_num(1, acc_device_nvidia);
  for (int i = 0; i < 20; i++) mixed_round();
  CHECK(!resumed);
  DOUBLE(hold_device)(0, 0);
  pthread_join(thread, NULL);
}

/* The first bytes are staged, and the rest go in two pieces. */
static void one_thread_leaves_a_large_download_to_the_driver(void) {
  enum { COUNT = 20 << 20 };
  int *values = malloc(COUNT * sizeof *values), *device = acc_malloc(COUNT * sizeof *values);
  for (int i = 0; i < COUNT; i++) values[i] = i;
  acc_memcpy_to_device(device, values, COUNT * sizeof *values);
  memset(values, 0, COUNT * sizeof *values);
  store_later(device + COUNT - 1, COUNT, BRIEF, 1);
  uint64_t before = DOUBLE(calls)("cuMemcpyDtoHAsync");
  acc_memcpy_from_device_async(values, device, COUNT * sizeof *values, 1);
  CHECK(DOUBLE(calls)("cuMemcpyDtoHAsync") - before == 3);
  for (int i = 0; i < COUNT; i++) CHECK(values[i] == i + (i == COUNT - 1));
  acc_wait(1);
}

CASES(CASE(one_thread_leaves_a_large_download_to_the_driver), CASE(warm_regions_cost_no_driver_allocation), CASE(block_in_use_is_not_handed_out),
      CASE(drivers_memory_can_be_freed), CASE(own_write_after_a_kernel_is_downloaded),
      CASE(small_upload_follows_a_download_to_a_pinned_stack),
      CASE(small_data_mapped_again_finds_its_old_contents),
      CASE(drain_returns_everything), CASE(abandoned_blocks_are_never_freed),
      CASE(launch_hook_calls_back_on_each_device), CASE(launch_hook_calls_back_on_each_queue),
      CASE(stalled_device_does_not_stop_the_others))
