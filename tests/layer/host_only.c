/* This program is compiled with no offload target, so its region falls back to the host. */
#include <omp.h>

int main(void) {
  int result = 0;
#pragma omp target map(from: result) nowait
  result = 7;
#pragma omp taskwait
  return result != 7 || omp_get_num_devices() == 0;
}
