/* Waits and polls on a queue whose stream the program has asked for.

   flags: -fopenacc
   only: double

   case: polling_adds_no_events

   case: every_wait_and_poll_delivers_output
   except: layer

   case: wait_for_the_programs_own_work_records_one_event
   except: layer

   case: fault_just_after_a_long_wait_fails_the_next_wait
   except: layer
   status: 1
   stdout: waited
   stderr: libgomp: cuStreamSynchronize error: .*
   stderr: libgomp: wait on 1 failed

   case: fault_just_after_the_last_wait_leaves_the_status
   except: layer
   stdout: waited
   stderr: libgomp: cuStreamSynchronize error: .*
*/
#include "controls.h"

enum { ILLEGAL_ADDRESS = 700 };

static void *share_and_hold(void) {
  start_and_hold(0);
  void *stream = acc_get_cuda_stream(1);
  CHECK(stream);
  return stream;
}

static void polling_adds_no_events(void) {
  share_and_hold();
  store_later(device_int(), 1, 0, 1);
  uint64_t before = DOUBLE(calls)("cuEventRecord");
  for (int i = 0; i < 500; i++) CHECK(!acc_async_test(1));
  CHECK(DOUBLE(calls)("cuEventRecord") - before < 5);
  DOUBLE(hold_device)(0, 0);
  while (!acc_async_test(1)) usleep(1000);
}

/* A stream's synchronisation is what delivers the output of kernels. */
static void every_wait_and_poll_delivers_output(void) {
  share_and_hold();
  DOUBLE(hold_device)(0, 0);
  uint64_t before = DOUBLE(calls)("cuStreamSynchronize");
  for (int i = 0; i < 500; i++) acc_wait(1);
  for (int i = 0; i < 500; i++) CHECK(acc_async_test(1));
  CHECK(DOUBLE(calls)("cuStreamSynchronize") - before >= 1000);
}

static uint64_t events;
static int faults;

/* Lets the device go on once the wait has recorded its event, and has lasted a while. */
static void *release_later(void *unused) {
  while (DOUBLE(calls)("cuEventRecord") == events) usleep(1000);
  usleep(BRIEF * 1000);
  if (faults) DOUBLE(fail)("cuStreamQuery", 1, ILLEGAL_ADDRESS, 1);
  DOUBLE(hold_device)(0, 0);
  return unused;
}

static void wait_long_for_own_work(void) {
  int (*fill)(int *, unsigned char, size_t, void *) = control("cuMemsetD8Async");
  void *stream = share_and_hold();
  CHECK(fill(device_int(), 0, sizeof(int), stream) == 0);
  events = DOUBLE(calls)("cuEventRecord");
  pthread_t thread = start_thread(release_later, 0);
  acc_wait(1);
  pthread_join(thread, NULL);
}

static void wait_for_the_programs_own_work_records_one_event(void) {
  wait_long_for_own_work();
  CHECK(DOUBLE(calls)("cuEventRecord") == events + 1);
}

static void fault_just_after_the_last_wait_leaves_the_status(void) {
  faults = 1;
  wait_long_for_own_work();
  puts("waited");
}

static void fault_just_after_a_long_wait_fails_the_next_wait(void) {
  fault_just_after_the_last_wait_leaves_the_status();
#pragma acc wait(1)
  puts("went on");
}

CASES(CASE(polling_adds_no_events), CASE(every_wait_and_poll_delivers_output),
      CASE(wait_for_the_programs_own_work_records_one_event),
      CASE(fault_just_after_a_long_wait_fails_the_next_wait),
      CASE(fault_just_after_the_last_wait_leaves_the_status))
