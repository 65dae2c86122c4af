/* The CPU time of all threads while a program sleeps, after asynchronous work that it never waited for. */
#include <openacc.h>
#include <unistd.h>
#include "measure.h"

static double cpu_seconds(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(void) {
  enum { N = 4 << 20 };
  static float a[N];
  if (acc_get_device_type() == acc_device_host) return no_device();
#pragma acc parallel loop copyin(a) async(1)
  for (int i = 0; i < N; i++) a[i] += 1;
  /* The cache goes back to the driver within the first second. */
  usleep(1500000);
  double start = now(), used = cpu_seconds();
  usleep(800000);
  print_result("idle_cpu", 100 * (cpu_seconds() - used) / (now() - start), "%");
  return 0;
}
