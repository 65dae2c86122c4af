/* Dependent `target nowait` regions that do almost nothing, from one thread and from a team that has
   a thread for each CPU. Output and usage as in acc_costs.c. */
#include <omp.h>
#include "measure.h"

enum { STEPS = 100, N = 64 };

static double chain(int threads) {
  static double a[N];
  double took;
  memset(a, 0, sizeof a);
#pragma omp target data map(a)
#pragma omp parallel num_threads(threads)
#pragma omp single
  {
    double start = now();
    for (int s = 0; s < STEPS; s++) {
#pragma omp target teams distribute parallel for num_teams(1) depend(inout : a) nowait
      for (int i = 0; i < N; i++) a[i] += 1;
    }
#pragma omp taskwait
    took = now() - start;
  }
  if (a[0] != STEPS) wrong("nowait_chain", 0, a[0], STEPS);
  return took / STEPS * 1e6;
}
static double nowait_chain(void) { return chain(1); }
static double nowait_chain_team(void) { return chain(omp_get_num_procs()); }

int main(int argc, char **argv) {
  if (omp_get_num_devices() == 0) return no_device();
  const char *only = argc > 1 ? argv[1] : "";
  REPORT(only, nowait_chain, "us");
  REPORT(only, nowait_chain_team, "us");
  return 0;
}
