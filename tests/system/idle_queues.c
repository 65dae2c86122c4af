/* Synchronous launches and copies, after as many queues as the argument says have become idle again. */
#include <openacc.h>
#include <stdlib.h>

enum { STEPS = 30 };
static int count;

static void launch(int *cell, int queue) {
  (void)queue;
#pragma acc parallel num_gangs(1) deviceptr(cell) async(queue)
  ++*cell;
}

static __attribute__((noipa)) void launch_and_wait(int *cell) { launch(cell, acc_async_sync); }
static __attribute__((noipa)) void copy_and_wait(int *cell) { acc_memcpy_from_device(&count, cell, sizeof count); }

int main(int argc, char **argv) {
  int queues = argc > 1 ? atoi(argv[1]) : 0, *cell = acc_copyin(&count, sizeof count);
  for (int queue = 0; queue < queues; queue++) launch(cell, queue), acc_wait(queue);
  for (int step = 0; step < STEPS; step++) launch_and_wait(cell);
  for (int step = 0; step < STEPS; step++) copy_and_wait(cell);
  return acc_get_device_type() == acc_device_host || count != queues + STEPS;
}
