/* A kernel that aborts gives one message that names it, and status 1 if the program waits for it
   in any way. On the host device a kernel's abort is the host's own.

   flags: -fopenacc
   except: host
   status: 1
   stderr: libgomp: cuStreamSynchronize error:.*faulty.*

   case: polled
   portable: fails
   case: polled_with_all_queues
   case: waited_by_directive
   portable: fails
   stderr?: libgomp: wait on 1 failed
   case: waited_by_directive_long_after
   stderr?: libgomp: wait on 1 failed
   case: waited_by_directive_with_all_queues
   stderr?: libgomp: wait all failed
   case: waited_with_all_queues
   stderr?: libgomp: wait all failed
   case: waited_through_another_queue
   portable: fails
   stderr?: libgomp: wait on 2 failed
   case: waited_by_another_thread
   portable: fails
   stderr?: libgomp: wait on 1 failed
   case: waited_by_two_threads
   libgomp prints in pieces, so its own lines from the two threads may mix.
   stderr*: (libgomp: |wait on 1 failed)+
   case: waited_by_a_synchronous_copy
   stderr?: libgomp: (Copying of|error in) .*
   case: waited_by_shutdown
   stderr?: libgomp: .*(failed|fail)
   case: among_busy_queues
   GCC's plugin prints from the driver's thread, before libgomp's line or after it.
   stderr?@layer: libgomp: cuda_callback_wrapper error.*
   stderr?: libgomp: wait all failed
   stderr?@layer: libgomp: cuda_callback_wrapper error.*

   case: unwaited_keeps_status
   portable: may-fail
   status: 3
   stdout: buffered
   case: unwaited_keeps_status.no_pool
   env: OFFMAP_POOL=off
   status: 3
   stdout: buffered
   case: unwaited_long_before_exit
   status: 0
*/
#include "case.h"

static void faulty(int queue) {
#pragma acc parallel num_gangs(1) async(queue)
  if (slowly(1, BRIEF)) abort();
}

static void polled(void) {
  faulty(1);
  while (!acc_async_test(1)) usleep(1000);
}

static void polled_with_all_queues(void) {
  faulty(1);
  while (!acc_async_test_all()) usleep(1000);
}

static void waited_by_directive(void) {
  faulty(1);
#pragma acc wait(1)
}

/* libgomp skips the wait of a directive if a test of the queue answers anything but "busy". */
static void waited_by_directive_long_after(void) {
  faulty(1);
  usleep(2 * SHORT * 1000);
#pragma acc wait(1)
}

static void waited_by_directive_with_all_queues(void) {
  faulty(1);
#pragma acc wait
}

static void waited_with_all_queues(void) {
  faulty(1);
  acc_wait_all();
}

static void waited_through_another_queue(void) {
  faulty(1);
  acc_wait_async(1, 2);
  acc_wait(2);
}

static void *wait_for_queue(void *queue) {
  acc_set_device_num(0, acc_device_not_host);
  acc_wait((int)(long)queue);
  return NULL;
}

static void waited_by_another_thread(void) {
  faulty(1);
  pthread_join(start_thread(wait_for_queue, 1), NULL);
}

static void waited_by_two_threads(void) {
  faulty(1);
  start_thread(wait_for_queue, 1);
  acc_wait(1);
}

static void waited_by_a_synchronous_copy(void) {
  int value = 0;
  acc_copyin(&value, sizeof value);
  faulty(1);
  acc_update_self(&value, sizeof value);
}

static void waited_by_shutdown(void) {
  faulty(1);
  acc_shutdown(acc_device_not_host);
}

static void among_busy_queues(void) {
  int *cells[] = {device_int(), device_int()};
  store_later(cells[0], 1, SHORT, 2);
  store_later(cells[1], 1, SHORT, 3);
  faulty(1);
  acc_wait_all();
}

static void unwaited_keeps_status(void) {
  puts("buffered");
  faulty(1);
  exit_status = 3;
}

static void unwaited_long_before_exit(void) {
  faulty(1);
  usleep(2 * SHORT * 1000);
}

CASES(CASE(polled), CASE(polled_with_all_queues), CASE(waited_by_directive),
      CASE(waited_by_directive_long_after), CASE(waited_by_directive_with_all_queues),
      CASE(waited_with_all_queues), CASE(waited_through_another_queue),
      CASE(waited_by_another_thread), CASE(waited_by_two_threads),
      CASE(waited_by_a_synchronous_copy), CASE(waited_by_shutdown), CASE(among_busy_queues),
      CASE(unwaited_keeps_status), CASE(unwaited_long_before_exit))
