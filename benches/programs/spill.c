/* Sweeps over 44 arrays of 50 MiB, which are 110% of a memory limit of 2000 MiB.  Every sweep reads and
   writes each array once, so it shows the whole cost of the part that spills.  */
#include <omp.h>
#include "sizes.h"

enum { ARRAYS = 44, N = (50 << 20) / sizeof(double) };

static double *arrays[ARRAYS];
static int sweeps;

static double sweep(void) {
  double start = now();
  for (int k = 0; k < ARRAYS; k++) {
    double *a = arrays[k];
    int is_first = sweeps == 0;
#pragma omp target teams distribute parallel for simd
    for (long i = 0; i < N; i++) a[i] = (is_first ? k + i : a[i]) + 1;
  }
  sweeps++;
  return (now() - start) * 1e3;
}

int main(void) {
  if (omp_get_num_devices() == 0) return no_device();
  for (int k = 0; k < ARRAYS; k++) {
    double *a = arrays[k] = reserve(N);
    USED_BY_CLAUSE(a);
#pragma omp target enter data map(alloc: a[0:N])
  }
  REPORT("", sweep, "ms");
  for (int k = 0; k < ARRAYS; k++) {
    double *a = arrays[k];
    long right = 0, base = k + sweeps;
#pragma omp target teams distribute parallel for simd reduction(+: right)
    for (long i = 0; i < N; i++) right += a[i] == base + i;
    if (right != N) wrong("spill: elements that are right", k, right, N);
#pragma omp target exit data map(delete: a[0:N])
  }
  return 0;
}
