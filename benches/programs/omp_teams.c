/* Loops whose teams or threads the program chooses, on 4096 x 4096 doubles that stay on the device.
   Usage as in acc_costs.c. */
#include <omp.h>
#include "measure.h"

enum { STEPS = 4, CELLS = 1 << 24 };
static double *in, *sums;

/* Milliseconds for one call of a kernel, which returns the sum of all cells. */
static double timed(const char *name, double (*kernel)(const double *, int), int size) {
  double start = now();
  for (int s = 0; s < STEPS; s++) {
    double sum = kernel(in, size);
    if (sum != 3.5 * CELLS) wrong(name, s, sum, 3.5 * CELLS);
  }
  return (now() - start) / STEPS * 1e3;
}

static double in_teams(const double *a, int teams) {
  double sum = 0;
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(256) reduction(+: sum)
  for (int i = 0; i < CELLS; i++) sum += a[i];
  return sum;
}
static double few_teams(void) { return timed("few_teams", in_teams, 256); }
static double many_teams(void) { return timed("many_teams", in_teams, CELLS / 256); }

static double by_rows(const double *a, int rows) {
  double *row_sums = sums, sum = 0;
  int length = CELLS / rows;
#pragma omp target teams distribute
  for (int j = 0; j < rows; j++) {
    double row = 0;
#pragma omp parallel for reduction(+: row)
    for (int i = 0; i < length; i++) row += a[j * length + i];
    row_sums[j] = row;
  }
#pragma omp target teams distribute parallel for reduction(+: sum)
  for (int j = 0; j < rows; j++) sum += row_sums[j];
  return sum;
}
static double long_rows(void) { return timed("long_rows", by_rows, 4096); }
static double short_rows(void) { return timed("short_rows", by_rows, CELLS / 64); }

int main(int argc, char **argv) {
  const char *only = argc > 1 ? argv[1] : "";
  if (omp_get_num_devices() < 1) return no_device();
  in = malloc(CELLS * sizeof *in);
  sums = malloc(CELLS / 64 * sizeof *sums);
  for (int at = 0; at < CELLS; at++) in[at] = at % 8;
#pragma omp target data map(to: in[0:CELLS]) map(alloc: sums[0:CELLS / 64])
  {
    REPORT(only, few_teams, "ms");
    REPORT(only, many_teams, "ms");
    REPORT(only, long_rows, "ms");
    REPORT(only, short_rows, "ms");
  }
}
