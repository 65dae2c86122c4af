/* Work arrays whose sizes change at every step, as in a particle or adaptive-mesh code.  No cached
   block has exactly the size that the next step wants.  */
#include <openacc.h>
#include "sizes.h"

enum { STEPS = 200, ARRAYS = 3 };

static unsigned long state = 1;

static long random_below(long limit) {
  state = state * 6364136223846793005ul + 1442695040888963407ul;
  return (state >> 33) % limit;
}

/* Maps the arrays, passes a number through both ends of each, and unmaps them. */
static void step(long n, int number, double *host[ARRAYS]) {
  double *a = host[0], *b = host[1], *c = host[2], result = 0;
  long nb = n / 2, nc = n / 3;
#pragma acc parallel num_gangs(1) create(a[0:n], b[0:nb], c[0:nc]) copyout(result)
  {
    a[0] = a[n - 1] = number;
    b[0] = b[nb - 1] = a[0] + a[n - 1];
    c[0] = c[nc - 1] = b[0] + b[nb - 1];
    result = c[0] + c[nc - 1];
  }
  if (result != 8 * number) wrong("changing_sizes", number, result, 8 * number);
}

/* The microseconds of one step, when `next` gives each step's length from the one before. */
static double run(long n, long (*next)(long)) {
  double *host[ARRAYS], start = now();
  for (int i = 0; i < ARRAYS; i++) host[i] = reserve(1l << 28);
  for (int s = 0; s < STEPS; s++) step(n = next(n), s, host);
  for (int i = 0; i < ARRAYS; i++) unreserve(host[i], 1l << 28);
  return (now() - start) / STEPS * 1e6;
}

static long drift(long n) { return n + n / 100 * (random_below(7) - 3) + 1; }
static long grow(long n) { return n + n / 50; }
static long jump(long) { return (1 << 17) + random_below(1 << 26); }

/* About 64 MiB, give or take 3% a step; from 8 to 420 MiB; anything from 1 to 513 MiB. */
static double sizes_drift(void) { return run(1 << 23, drift); }
static double sizes_grow(void) { return run((1 << 20) + random_below(1 << 16), grow); }
static double sizes_jump(void) { return run(0, jump); }

int main(int argc, char **argv) {
  const char *only = argc > 1 ? argv[1] : "";
  if (acc_get_num_devices(acc_device_not_host) == 0) return no_device();
  REPORT(only, sizes_drift, "us");
  REPORT(only, sizes_grow, "us");
  REPORT(only, sizes_jump, "us");
  return 0;
}
