/* `exit` is called in a parallel region, so libgomp is on the stack and might have lost a lock. A
   handler then waits in libgomp for something that is merely slow, and must not be cut short.

   flags: -fopenmp
   env: OFFMAP_NOWAIT=on
   status: 7
   stdout: the handler finished
   most-repeats: 1

   case: handler_waits_for_a_region
   case: handler_waits_for_a_lock
   case: handler_waits_for_a_critical_section
*/
#include <semaphore.h>
#include "case.h"

enum { SLOW = 3 * SHORT };

static int *cell;
static omp_lock_t lock;
static sem_t is_held;

static void exit_from_a_region(void (*handler)(void)) {
  fetch(cell = device_int());
  omp_init_lock(&lock);
  sem_init(&is_held, 0, 0);
  atexit(handler);
#pragma omp parallel num_threads(1)
  exit(7);
}

static void wait_for_a_region(void) {
  store_later(cell, 5, SLOW);
  wait_for_tasks();
  if (fetch(cell) == 5) puts("the handler finished");
}

static void hold_for_a_while(void) {
  sem_post(&is_held);
  usleep(SLOW * 1000);
}

static void *hold_lock(void *unused) {
  omp_set_lock(&lock);
  hold_for_a_while();
  omp_unset_lock(&lock);
  return unused;
}

static void wait_for_a_lock(void) {
  start_thread(hold_lock, 0);
  sem_wait(&is_held);
  omp_set_lock(&lock);
  puts("the handler finished");
}

static void *hold_critical_section(void *unused) {
#pragma omp critical(checkpoint)
  hold_for_a_while();
  return unused;
}

static void wait_for_a_critical_section(void) {
  start_thread(hold_critical_section, 0);
  sem_wait(&is_held);
#pragma omp critical(checkpoint)
  puts("the handler finished");
}

static void handler_waits_for_a_region(void) { exit_from_a_region(wait_for_a_region); }
static void handler_waits_for_a_lock(void) { exit_from_a_region(wait_for_a_lock); }
static void handler_waits_for_a_critical_section(void) { exit_from_a_region(wait_for_a_critical_section); }

CASES(CASE(handler_waits_for_a_region), CASE(handler_waits_for_a_lock), CASE(handler_waits_for_a_critical_section))
