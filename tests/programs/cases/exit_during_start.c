/* `exit` reaches libgomp's handler while another thread is starting the device, and so before the
   plugin has registered its own. That thread then maps data on a finalised device.

   flags: -fopenacc -rdynamic
   env: DOUBLE_ALLOW=leak,shutdown
   launches: none
   status: 7
   stdout: buffered
   stderr?: .*Assertion.*
   stderr?: offmap: exit is stuck .*
*/
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <stdatomic.h>
#include "case.h"

static atomic_int is_starting;
static sem_t may_exit;
static int mapped[64];

/* The plugin calls this under libgomp's device lock. */
int on_exit(void (*handler)(int, void *), void *data) {
  if (atomic_exchange(&is_starting, 0)) sem_post(&may_exit), usleep(SHORT * 1000);
  int (*next)(void (*)(int, void *), void *) = dlsym(RTLD_NEXT, "on_exit");
  return next(handler, data);
}

static void *keep_mapping(void *unused) {
  for (is_starting = 1;; acc_delete(mapped, sizeof mapped)) acc_copyin(mapped, sizeof mapped);
  return unused;
}

int main(int argc, char **argv) {
  (void)argv;
  /* This never runs, but gives the program an image. */
  if (argc == 0) store_later(mapped, 0, 0, 1);
  printf("buffered\n");
  sem_init(&may_exit, 0, 0);
  acc_get_num_devices(acc_device_nvidia);
  start_thread(keep_mapping, 0);
  sem_wait(&may_exit);
  return 7;
}
