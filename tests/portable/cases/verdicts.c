/* Endings whose verdicts are known, to test the judge itself.

   flags: -fopenmp
   portable: yes

   case: talks_on_stderr
   stderr: offmap's own message
   report: launches == 7
   case: fails_as_it_must
   portable: fails
   case: fails_as_it_may
   portable: may-fail
   case: hides_a_failure
   portable: fails
   case: crashes_instead_of_failing
   portable: fails
   case: loses_its_status
   status: 3
   case: prints_something_else
   stdout: right
   case: computes_wrongly
   portable: may-fail
   case: hangs
   case: hangs.variant
   case: is_not_portable
   portable: no
*/
#include <signal.h>
#include "case.h"

static void talks_on_stderr(void) { fputs("another runtime's message\n", stderr); }
static void fails_as_it_must(void) { abort(); }
static void fails_as_it_may(void) { exit(1); }
static void hides_a_failure(void) {}
static void crashes_instead_of_failing(void) { raise(SIGSEGV); }
static void loses_its_status(void) {}
static void prints_something_else(void) { puts("<wrong> \001\377"); }
static void computes_wrongly(void) { CHECK(omp_get_num_devices() < 0); }
static void hangs(void) { pause(); }

CASES(CASE(talks_on_stderr), CASE(fails_as_it_must), CASE(fails_as_it_may), CASE(hides_a_failure),
      CASE(crashes_instead_of_failing), CASE(loses_its_status), CASE(prints_something_else),
      CASE(computes_wrongly), CASE(hangs))
