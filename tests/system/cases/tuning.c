/* The tuner recognises what GCC really writes: the program's sum, and the runtime's barriers.

   flags: -fopenmp
   only: double
   except: layer
   env: OFFMAP_LANES=off

   case: sum
   env: GOMP_DEBUG=1
   stderr*: (?!offmap).*
   stderr: offmap: tuned 2 of the image's objects
   stderr*: (?!offmap).*
   case: sum.turned_off
   env: GOMP_DEBUG=1 OFFMAP_TUNING=off
   stderr*: (?!offmap).*
   stderr: offmap: tuned 0 of the image's objects
   stderr*: (?!offmap).*
*/
#include "case.h"

static void sum(void) {
  double total = 0;
#pragma omp target teams distribute parallel for reduction(+: total)
  for (int i = 0; i < 100; i++) total += i;
  CHECK(total == 4950);
}

CASES(CASE(sum))
