/* Exit handlers that look like stuck ones and are merely slow. Each must finish.

   flags: -fopenacc
   except: layer
   env: OFFMAP_FINI_TIMEOUT=10ms DOUBLE_ALLOW=leak,free
   status: 7
   stdout: the handler finished

   case: handler_is_one_parallel_region
   case: handler_waits_beside_idle_threads
   stderr?: offmap: exit is stuck .*
*/
#include <omp.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include "case.h"

static int *cell;

static void begin(void) {
  exit_status = 7;
  cell = device_int();
  store_later(cell, 1, 0, acc_async_sync);
}

/* GCC cannot offload both models in one program, so this is what it makes of `#pragma omp parallel`. */
void GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags);

static void write_part(void *unused) {
  (void)unused;
  if (omp_get_thread_num() == 0) return;
  usleep(900 * 1000);
  puts("the handler finished");
}

/* The call becomes a jump, so the stack has no frame of the program's for this handler. */
static void write_in_parallel(void) { GOMP_parallel(write_part, NULL, 2, 0); }

/* A forked child may have lost a lock, so its exit is examined. */
static void handler_is_one_parallel_region(void) {
  int status;
  begin();
  if (fork() == 0) atexit(write_in_parallel), exit(7);
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void wait_for_a_slow_region(void) {
  store_later(cell, 9, 2500, acc_async_sync);
  puts("the handler finished");
}

static void quit(int signal) {
  (void)signal;
  exit(7);
}

/* An idle thread that has been woken twice sleeps on the same value as one that waits for a lock. */
static void handler_waits_beside_idle_threads(void) {
  static int source;
  begin();
  for (int queue = 1; queue <= 4; queue++)
    for (int i = 0; i < queue; i++) {
      acc_memcpy_to_device_async(cell, &source, sizeof source, queue);
      acc_wait(queue);
      usleep(10 * 1000);
    }
  atexit(wait_for_a_slow_region);
  signal(SIGALRM, quit);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = SHORT / 2 * 1000}, NULL);
  for (;;) store_later(cell, 1, 2 * SHORT, acc_async_sync);
}

CASES(CASE(handler_is_one_parallel_region), CASE(handler_waits_beside_idle_threads))
