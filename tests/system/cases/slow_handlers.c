/* Exit handlers that look like stuck ones and are merely slow. Each must finish.

   flags: -fopenacc
   except: layer
   env: OFFMAP_FINI_TIMEOUT=10ms DOUBLE_ALLOW=leak,free
   status: 7
   stdout: the handler finished

   case: handler_is_one_parallel_region
   case: handler_waits_beside_idle_threads
   stderr?: offmap: exit is stuck .*
   case: handler_ends_by_joining_a_thread
   status: 1
   stderr: libgomp: .*
   stderr*: offmap: (?!exit is stuck).*
   case: handler_ends_by_waiting_for_its_team
   case: handler_is_slow_in_the_driver
   only: double
   stderr?: offmap: exit is stuck .*
*/
#include <omp.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include "controls.h"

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

static void quit_during_a_region(void) {
  signal(SIGALRM, quit);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = SHORT / 2 * 1000}, NULL);
  for (;;) store_later(cell, 1, 2 * SHORT, acc_async_sync);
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
  quit_during_a_region();
}

static sem_t may_write;
static pthread_t writer;

static void *write_checkpoint(void *unused) {
  sem_wait(&may_write);
  usleep(900 * 1000);
  puts("the handler finished");
  return unused;
}

/* The last call becomes a jump, so the nearest frame outside the C library is that of libgomp's call of `exit`. */
static void join_the_writer(void) {
  sem_post(&may_write);
  pthread_join(writer, NULL);
}

static void handler_ends_by_joining_a_thread(void) {
  static int absent;
  begin();
  sem_init(&may_write, 0, 0);
  writer = start_thread(write_checkpoint, 0);
  atexit(join_the_writer);
  acc_update_device(&absent, sizeof absent);
}

void GOMP_barrier(void);

/* This too becomes a jump. */
static void meet_the_team(void) { GOMP_barrier(); }

static void exit_or_write(void *unused) {
  if (omp_get_thread_num() == 0) exit(7);
  write_part(unused);
  GOMP_barrier();
}

static void handler_ends_by_waiting_for_its_team(void) {
  begin();
  atexit(meet_the_team);
  GOMP_parallel(exit_or_write, NULL, 2, 0);
}

static pthread_mutex_t drivers_lock = PTHREAD_MUTEX_INITIALIZER;

static void *act_as_the_drivers_thread(void *unused) {
  prctl(PR_SET_NAME, "cuda-EvtHandlr");
  pthread_mutex_lock(&drivers_lock);
  pthread_mutex_unlock(&drivers_lock);
  return unused;
}

/* The launch takes 3 s inside the driver, under a lock that a thread of the driver's waits for. The hook is the
   C library's own function, so that the stack has no frame of the program's above the driver's. */
static void launch_slowly(void) {
  pthread_mutex_lock(&drivers_lock);
  start_thread(act_as_the_drivers_thread, 0);
  DOUBLE(on_launch)((void (*)(void *, int, const char *))(void (*)(void))usleep, (void *)3000000);
  store_later(cell, 9, 0, acc_async_sync);
  pthread_mutex_unlock(&drivers_lock);
  puts("the handler finished");
}

static void handler_is_slow_in_the_driver(void) {
  begin();
  atexit(launch_slowly);
  quit_during_a_region();
}

CASES(CASE(handler_is_one_parallel_region), CASE(handler_waits_beside_idle_threads), CASE(handler_ends_by_joining_a_thread),
      CASE(handler_ends_by_waiting_for_its_team), CASE(handler_is_slow_in_the_driver))
