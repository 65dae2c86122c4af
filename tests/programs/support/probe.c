/* Prints "device" if a region runs on a device, and otherwise exits with 3. A device shows itself
   by memory of its own, or where it shares the host's, by saying that it is not the host. */
#include <stdio.h>

#if defined _OPENACC && !defined CASE_OPENMP
#include <openacc.h>
#else
#include <omp.h>
#endif

int main(void) {
  int sent[1] = {0}, answer[1] = {0};
#if defined _OPENACC && !defined CASE_OPENMP
#pragma acc parallel num_gangs(1) copyin(sent) copyout(answer)
  sent[0] = answer[0] = acc_on_device(acc_device_not_host) ? 2 : 1;
#else
#pragma omp target map(to : sent) map(from : answer)
  sent[0] = answer[0] = omp_is_initial_device() ? 1 : 2;
#endif
  if (answer[0] != 2 && !(answer[0] == 1 && sent[0] == 0)) return 3;
  puts("device");
  return 0;
}
