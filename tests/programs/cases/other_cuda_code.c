/* Other CUDA code in the process resets the device, captures graphs and keeps streams busy.

   flags: -fopenacc
   except: host

   case: reset_before_exit
   stock: passes
   case: reset_between_regions
   stock: passes
   case: reset_of_a_shared_context_before_exit
   case: reset_of_a_shared_context_between_regions
   except: host layer
   status: 1
   stderr: libgomp: .*the program has reset or destroyed the CUDA context that it shared with offmap.*
   stderr*: libgomp: .*
   case: region_follows_the_default_stream_of_a_later_context
   except: host layer

   case: capture_while_another_thread_waits_and_allocates
   except: host layer
   case: capture_on_the_stream_of_a_queue
   except: host layer

   case: own_stream_is_busy_at_exit
   env: OFFMAP_FINI_TIMEOUT=500ms
   status: 7
   stdout: buffered
   stderr: offmap: abandoned .*a stream of the program's own.*
   exits-within: 2.5
   case: own_stream_finishes_within_the_deadline
   status: 7
   stdout: buffered

   case: driver_is_stuck_in_a_free_at_exit
   only: double
   env: OFFMAP_FINI_TIMEOUT=200ms DOUBLE_FAIL=cuCtxRecordEvent:1:801
   status: 7
   stdout: buffered
   stderr: offmap: exit is stuck in the device's driver or plugin.*
   exits-within: 2.2
   launches: none
   except: layer
*/
#include <stdatomic.h>
#include "cuda_driver.h"

enum { N = 1000 };
static int a[N];

static void increment(void) {
#pragma acc parallel loop copy(a) async(1)
  for (int i = 0; i < N; i++) a[i]++;
#pragma acc wait
}

static void reset(void) { CHECK(!CU(cuDevicePrimaryCtxReset_v2, 0)); }

static void reset_before_exit(void) {
  increment();
  reset();
  CHECK(a[N - 1] == 1);
}

/* Data that is only on the device survives too. */
static void reset_between_regions(void) {
#pragma acc enter data copyin(a)
  increment();
  reset();
  increment();
#pragma acc exit data copyout(a)
  CHECK(a[N - 1] == 2);
}

/* The second life of the context has the same handle, and none of the first one's streams. */
static void reset_of_a_shared_context_before_exit(void) {
  use_primary_context();
  reset_before_exit();
  use_primary_context();
}

static void reset_of_a_shared_context_between_regions(void) {
  reset_of_a_shared_context_before_exit();
  increment();
}

static void sleep_for(void *ms) { usleep((long)ms * 1000); }

static void region_follows_the_default_stream_of_a_later_context(void) {
  int *cell = device_int();
  store_later(cell, 1, 0, acc_async_sync);
  use_primary_context();
  CHECK(!CU(cuLaunchHostFunc, NULL, sleep_for, WORD(SHORT)));
  CHECK(!CU(cuMemsetD8Async, cell, 0, WORD(sizeof *cell), NULL));
  CHECK(fetch(cell) == 0);
}

static atomic_int rounds, stop;

/* Each block is larger than the last, so the pool keeps asking the driver for memory. */
static void *use_a_queue(void *cell) {
  acc_set_device_num(0, acc_device_nvidia);
  for (; !stop; usleep(2000)) {
    acc_free(acc_malloc((size_t)(++rounds % 64 + 1) << 20));
    store_later(cell, rounds, 1, 2);
    acc_wait(2);
  }
  return NULL;
}

static void capture_while_another_thread_waits_and_allocates(void) {
  int *cell = device_int();
  void *stream;
  store_later(cell, 0, 0, 2);
  acc_wait(2);
  pthread_t thread = start_thread(use_a_queue, (long)cell);
  CHECK(!CU(cuStreamCreate, &stream, WORD(NON_BLOCKING)));
  for (int mode = 0; mode < CAPTURE_MODES || rounds < 20; mode++)
    capture(stream, mode % CAPTURE_MODES, cell, pause_briefly);
  stop = 1;
  pthread_join(thread, NULL);
  CHECK(!CU(cuStreamDestroy_v2, stream) && fetch(cell) == rounds);
}

/* A free makes offmap want to know how far the default stream and the queue's stream have come. */
static void free_and_poll(void) {
  for (int i = 1; i <= 8; i++) acc_free(acc_malloc(i << 20));
  acc_async_test(1);
}

static void capture_on_the_stream_of_a_queue(void) {
  int *cell = device_int();
  store_later(cell, 1, 0, 1);
  acc_wait(1);
  for (int mode = 0; mode < CAPTURE_MODES; mode++) capture(acc_get_cuda_stream(1), mode, cell, free_and_poll);
  store_later(cell, 2, 0, 1);
  CHECK(fetch(cell) == 2);
}

static void exit_with_own_work(int ms) {
  void *stream;
  increment();
  CHECK(!CU(cuStreamCreate, &stream, WORD(NON_BLOCKING)));
  CHECK(!CU(cuLaunchHostFunc, stream, sleep_for, WORD(ms)) && !CU(cuStreamDestroy_v2, stream));
  printf("buffered\n");
  exit_status = 7;
}

static void own_stream_is_busy_at_exit(void) { exit_with_own_work(VERY_LONG); }
static void own_stream_finishes_within_the_deadline(void) { exit_with_own_work(SHORT); }
static void driver_is_stuck_in_a_free_at_exit(void) { exit_with_own_work(VERY_LONG); }

CASES(CASE(reset_before_exit), CASE(reset_between_regions), CASE(reset_of_a_shared_context_before_exit),
      CASE(reset_of_a_shared_context_between_regions), CASE(region_follows_the_default_stream_of_a_later_context),
      CASE(capture_while_another_thread_waits_and_allocates),
      CASE(capture_on_the_stream_of_a_queue), CASE(own_stream_is_busy_at_exit),
      CASE(own_stream_finishes_within_the_deadline), CASE(driver_is_stuck_in_a_free_at_exit))
