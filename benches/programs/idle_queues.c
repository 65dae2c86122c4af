/* A synchronous launch after the program has used many queues, which are idle again.
   Output as in acc_costs.c.  Usage: idle_queues [QUEUES [LAUNCHES]]  */
#include <openacc.h>
#include "measure.h"

static int launches = 200;
static long counts[2];

static void launch(int queue) {
  USED_BY_CLAUSE(queue);
  long *count = counts;
#pragma acc parallel loop vector num_gangs(1) present(count[0:2]) async(queue)
  for (int i = 0; i < 2; i++) count[i]++;
}

static __attribute__((noipa)) void launch_and_wait(void) { launch(acc_async_sync); }

static double launch_sync(void) {
  double start = now();
  for (int i = 0; i < launches; i++) launch_and_wait();
  return (now() - start) / launches * 1e6;
}

int main(int argc, char **argv) {
  if (acc_get_device_type() == acc_device_host) return no_device();
  int queues = argc > 1 ? atoi(argv[1]) : 2000;
  if (argc > 2) launches = atoi(argv[2]);
#pragma acc data copy(counts)
  {
    for (int queue = 0; queue < queues; queue++) {
      launch(queue);
      acc_wait(queue);
    }
    report("", "launch_sync_idle_queues", launch_sync, "us");
  }
  if (counts[0] != queues + 6 * launches) wrong("idle_queues", 0, counts[0], queues + 6 * launches);
}
