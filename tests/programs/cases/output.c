/* The exit status and the output are the program's own. Its stdout is a file, so it is buffered.

   flags: -fopenacc

   case: drained_kernel_prints
   stdout: kernel 7
   report: abandoned == 0

   case: finished_kernel_prints
   stdout: kernel 7

   case: waited_kernel_prints_before_the_host
   portable: yes
   stdout: kernel 7
   stdout: host

   case: drain_keeps_status_and_output
   portable: yes
   status: 42
   stdout: unfinished line
   report: drained >= 1

   case: abandon_keeps_status_and_output
   env: OFFMAP_FINI_TIMEOUT=100ms
   status: 42
   stdout: unfinished line
   stderr: offmap: abandoned.*

   case: full_stderr_changes_no_status
   env: OFFMAP_FINI_TIMEOUT=100ms
   status: 42
   stdout: unfinished line

   case: exit_from_another_thread
   portable: yes
   status: 42
   stdout: unfinished line
   report: drained >= 1

   case: forked_child_leaves_the_device_alone
   stdout: child
   stdout: parent
   report: devices == 1 and launches == 2
*/
#include <fcntl.h>
#include <sys/wait.h>
#include "case.h"

static void print_later(int ms) {
#pragma acc parallel num_gangs(1) async(1)
  printf("kernel %d\n", slowly(7, ms));
}

static void drained_kernel_prints(void) { print_later(BRIEF); }

static void finished_kernel_prints(void) {
  print_later(0);
  usleep(SHORT * 1000);
}

static void waited_kernel_prints_before_the_host(void) {
  print_later(BRIEF);
  acc_wait(1);
  puts("host");
}

static void end_with_work(int ms) {
  store_later(device_int(), 1, ms, 1);
  fputs("unfinished line", stdout);
  exit_status = 42;
}
static void drain_keeps_status_and_output(void) { end_with_work(SHORT); }
static void abandon_keeps_status_and_output(void) { end_with_work(VERY_LONG); }

static void full_stderr_changes_no_status(void) {
  dup2(open("/dev/full", O_WRONLY), STDERR_FILENO);
  end_with_work(VERY_LONG);
}

static void *end_the_process(void *status) { exit((int)(long)status); }

static void exit_from_another_thread(void) {
  end_with_work(SHORT);
  pthread_join(start_thread(end_the_process, exit_status), NULL);
}

static void forked_child_leaves_the_device_alone(void) {
  int *cell = device_int(), status;
  store_later(cell, 1, SHORT, 1);
  if (fork() == 0) {
    puts("child");
    exit(5);
  }
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 5);
  CHECK(fetch(cell) == 1);
  store_later(cell, 2, 0, 1);
  CHECK(fetch(cell) == 2);
  puts("parent");
}

CASES(CASE(drained_kernel_prints), CASE(finished_kernel_prints),
      CASE(waited_kernel_prints_before_the_host), CASE(drain_keeps_status_and_output),
      CASE(abandon_keeps_status_and_output), CASE(exit_from_another_thread),
      CASE(forked_child_leaves_the_device_alone), CASE(full_stderr_changes_no_status))
