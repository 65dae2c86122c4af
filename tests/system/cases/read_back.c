/* Small results of OpenACC constructs, in a program that cannot call CUDA. So it counts the driver's
   calls in the double's log, and not through controls.h.

   flags: -fopenacc
   only: double
   except: layer

   case: small_results_come_back_as_one_copy
   case: a_later_write_is_not_missed
*/
#include "case.h"

static char log_path[40];

__attribute__((constructor)) static void start_log(void) {
  snprintf(log_path, sizeof log_path, "/proc/self/fd/%d", fileno(tmpfile()));
  setenv("DOUBLE_LOG", log_path, 1);
}

static int calls(const char *function) {
  FILE *log = fopen(log_path, "r");
  CHECK(log);
  int count = 0;
  for (char name[80]; fscanf(log, "%79s", name) == 1;) count += !strcmp(name, function);
  fclose(log);
  return count;
}

static void small_results_come_back_as_one_copy(void) {
  int sum = 0, last = 0, downloads = 0, events = 0;
  for (int step = 1; step <= 21; step++) {
#pragma acc parallel num_gangs(1) copy(sum, last)
    sum += last = step;
    CHECK(last == step && sum == step * (step + 1) / 2);
    if (step == 1) downloads = calls("cuMemcpyDtoHAsync"), events = calls("cuEventRecord");
  }
  CHECK(calls("cuMemcpyDtoHAsync") - downloads == 20 && calls("cuEventRecord") - events == 20);
}

static void a_later_write_is_not_missed(void) {
  for (int step = 0; step < 4; step++) {
    int value = 0, later = 100 + step;
#pragma acc data copy(value)
    {
#pragma acc parallel num_gangs(1) present(value)
      value = step;
      if (step >= 2) acc_memcpy_to_device(acc_deviceptr(&value), &later, sizeof later);
    }
    CHECK(value == (step >= 2 ? later : step));
  }
}

CASES(CASE(small_results_come_back_as_one_copy), CASE(a_later_write_is_not_missed))
