/* The process forks or exits while another thread starts the device. The plugin registers its exit
   handlers at those moments, so this program defines `on_exit` and holds that thread there.

   flags: -fopenacc
   only: double
   env: DOUBLE_ALLOW=leak,shutdown
   launches: none
   status: 7
   stdout: the last handler ran

   case: child_is_forked_before_the_handler_is_registered
   stderr: offmap: exit is stuck on a lock that libgomp will never release.*
   case: driver_shuts_down_before_the_exit_is_seen
   stderr*@layer: libgomp: .*
   stderr?: libgomp: Cannot map target functions or variables.*
   most-repeats: 1
*/
#define _GNU_SOURCE
#include <semaphore.h>
#include <sys/wait.h>
#include "controls.h"

static void (*before_registering)(void), (*after_registering)(void);
static sem_t is_held, may_go_on;

int on_exit(void (*handler)(int, void *), void *data) {
  if (before_registering) before_registering();
  int result = ((__typeof__(on_exit) *)dlsym(RTLD_NEXT, "on_exit"))(handler, data);
  if (after_registering) after_registering();
  return result;
}

static void last_handler(void) { puts("the last handler ran"); }

static void hold_this_thread(void) {
  before_registering = after_registering = NULL;
  sem_post(&is_held);
  sem_wait(&may_go_on);
}

static void begin(void) {
  exit_status = 7;
  sem_init(&is_held, 0, 0);
  sem_init(&may_go_on, 0, 0);
  atexit(last_handler);
}

static void *count_and_start(void *unused) {
  acc_get_num_devices(acc_device_nvidia);
  before_registering = hold_this_thread;
  acc_init(acc_device_nvidia);
  return unused;
}

/* libgomp has locked the device, and its exit handler needs that lock. */
static void child_is_forked_before_the_handler_is_registered(void) {
  int status;
  begin();
  pthread_t starter = start_thread(count_and_start, 0);
  sem_wait(&is_held);
  if (fork() == 0) exit(7);
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 7);
  /* The child has printed everything. */
  close(STDOUT_FILENO);
  sem_post(&may_go_on);
  pthread_join(starter, NULL);
}

/* It runs just after the driver's handler, and stands for an exiting thread that has lost its CPU. */
static void let_the_start_go_on(void) {
  static int has_run;
  if (has_run++) return;
  sem_post(&may_go_on);
  usleep(100 * 1000);
}

static void hold_once_the_driver_has_started(void) {
  if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) hold_this_thread();
}

static void register_pause(void) { atexit(let_the_start_go_on); }

static void *start(void *unused) {
  acc_init(acc_device_nvidia);
  return unused;
}

static void driver_shuts_down_before_the_exit_is_seen(void) {
  begin();
  before_registering = hold_once_the_driver_has_started;
  after_registering = register_pause;
  start_thread(start, 0);
  sem_wait(&is_held);
}

CASES(CASE(child_is_forked_before_the_handler_is_registered), CASE(driver_shuts_down_before_the_exit_is_seen))
