/* The double sees what a `nowait` region uses, although its arguments go up on another stream.

   flags: -fopenmp
   only: double
   except: layer
   env: OFFMAP_NOWAIT=on

   case: update_of_another_array_is_no_breach
   case: update_of_another_array_is_no_breach.pool_off
   env: OFFMAP_POOL=off

   case: update_of_the_regions_array_is_a_breach
   stderr: cuda double: reuse: cuMemcpyHtoD\w* on .* with no order after a kernel on .*
*/
#include <sys/wait.h>
#include "controls.h"

static int a[1], b[1], table[150];

/* The regions' argument blocks have one size, so each lands where an earlier one was. */
static void update_of_another_array_is_no_breach(void) {
#pragma omp target enter data map(to : a, b)
  for (int round = 1; round <= 20; round++) {
    for (int i = 0; i < 4; i++) {
#pragma omp target map(a) map(to : table)
      a[0] += table[0];
    }
#pragma omp target map(b) map(to : table) nowait
    b[0] += slowly(1 + table[0], 5);
#pragma omp target update to(a)
#pragma omp taskwait
  }
#pragma omp target exit data map(from : a, b)
  CHECK(b[0] == 20);
}

static void update_beside_a_region(int ms, int waits) {
#pragma omp target enter data map(to : b)
#pragma omp target map(b) map(to : table) nowait
  b[0] += slowly(table[0], ms);
  if (waits) {
#pragma omp taskwait
  }
#pragma omp target update to(b)
}

/* A breach ends its process, so a child makes it. With a wait, the same steps pass. */
static void update_of_the_regions_array_is_a_breach(void) {
  enum { BREACH = 86 };
  int status;
  if (fork() == 0) update_beside_a_region(VERY_LONG, 0), _exit(0);
  CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == BREACH);
  update_beside_a_region(BRIEF, 1);
}

CASES(CASE(update_of_another_array_is_no_breach), CASE(update_of_the_regions_array_is_a_breach))
