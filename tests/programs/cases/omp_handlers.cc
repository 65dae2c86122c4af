/* Exit handlers and destructors of OpenMP programs: the twins of exit_handlers.c and
   destructors.cc. Under libgomp, an early handler runs before the plugin's, a middle one between
   the plugin's and libgomp's, and a late one after the device has been finalised.

   flags: -fopenmp
   portable: yes
   stdout: done

   case: wait_in_early_handler
   case: wait_in_late_handler
   case: region_in_middle_handler
   report: launches == 2
   case: early_handler_joins_launching_threads
   case: late_handler_joins_launching_threads
   exits-within: 7
   case: late_handler_unmaps

   Once libgomp has finalised the device, a wait makes it run a finished `nowait` region again, on
   the host.
   case: static_destructor_runs_after_fini
   only: layer stock
   case: static_destructor_runs_after_fini.nowait_off
   env: OFFMAP_NOWAIT=off

   case: local_static_is_destroyed_before_fini
   case: thread_local_is_destroyed_at_exit
   case: exception_unwinds_past_running_work
   status: 2
*/
#include <atomic>
#include <memory>
#include <stdexcept>
#include "case.h"

enum When { EARLY, MIDDLE, LATE };

static void (*handler)();

static void run_handler() {
  handler();
  puts("done");
}

static void start_with_handler(When when, void (*body)()) {
  handler = body;
  if (when == LATE) atexit(run_handler);
  CHECK(omp_get_num_devices() > 0);
  if (when == MIDDLE) atexit(run_handler);
  omp_target_free(device_int(), omp_get_default_device());
  if (when == EARLY) atexit(run_handler);
}

static int result;

static void wait_for_result() {
  wait_for_tasks();
  CHECK(result == 7);
}

static void wait_in_early_handler() {
  start_with_handler(EARLY, wait_for_result);
  download_later(&result, 7, BRIEF);
}

// The device may be gone by then, so the wait must end but owes no result.
static void wait_in_late_handler() {
  start_with_handler(LATE, wait_for_tasks);
  download_later(&result, 7, BRIEF);
}

static void compute_result() {
  download_later(&result, 7, 0);
  wait_for_result();
}

static void region_in_middle_handler() {
  start_with_handler(MIDDLE, compute_result);
  store_later(device_int(), 1, BRIEF);
}

enum { THREADS = 4 };
static pthread_t threads[THREADS];
static std::atomic<int> stopping, running;

static void *launch_until_stopped(void *) {
  int answer;
  for (int round = 0; !stopping; round++) {
    download_later(&answer, round, 0);
    wait_for_tasks();
    if (round == 0) running++;
  }
  return nullptr;
}

static void stop_and_join() {
  // Long enough for every thread to come to the runtime again.
  usleep(BRIEF * 1000);
  stopping = 1;
  for (pthread_t thread : threads) CHECK(pthread_join(thread, nullptr) == 0);
}

static void join_in_handler(When when) {
  start_with_handler(when, stop_and_join);
  for (pthread_t &thread : threads) thread = start_thread(launch_until_stopped, 0);
  while (running < THREADS) usleep(1000);
}
static void early_handler_joins_launching_threads() { join_in_handler(EARLY); }
static void late_handler_joins_launching_threads() { join_in_handler(LATE); }

static int *spare;

static void release_everything() {
#pragma omp target exit data map(delete : result)
  omp_target_free(spare, omp_get_default_device());
}

static void late_handler_unmaps() {
  start_with_handler(LATE, release_everything);
#pragma omp target enter data map(to : result)
  spare = device_int();
  store_later(device_int(), 1, BRIEF);
}

class Field {
  static constexpr int size = 1 << 16;
  std::unique_ptr<int[]> values = std::make_unique<int[]>(size);
  int *total = device_int();

public:
  Field() {
    [[maybe_unused]] int *a = values.get();
#pragma omp target enter data map(to : a[0:size])
  }

  // OpenMP orders nothing behind a `nowait` region, so a correct destructor waits first.
  ~Field() {
    wait_for_tasks();
    [[maybe_unused]] int *a = values.get();
#pragma omp target exit data map(delete : a[0:size])
    omp_target_free(total, omp_get_default_device());
    puts("done");
  }

  void start_sum() {
    int *a = values.get(), *out = total;
#pragma omp target map(to : a[0:size]) is_device_ptr(out) nowait
    *out = a[slowly(0, SHORT)] + a[size - 1];
  }
};

// Constructed before the runtime starts, so destroyed after its exit handler has run.
static std::unique_ptr<Field> global;

static void static_destructor_runs_after_fini() {
  global = std::make_unique<Field>();
  global->start_sum();
}

static void local_static_is_destroyed_before_fini() {
  static Field field;
  field.start_sum();
}

static void thread_local_is_destroyed_at_exit() {
  thread_local Field field;
  field.start_sum();
}

static void exception_unwinds_past_running_work() {
  try {
    Field field;
    field.start_sum();
    throw std::runtime_error("giving up");
  } catch (const std::runtime_error &) {
    exit_status = 2;
  }
}

CASES(CASE(wait_in_early_handler), CASE(wait_in_late_handler), CASE(region_in_middle_handler),
      CASE(early_handler_joins_launching_threads), CASE(late_handler_joins_launching_threads),
      CASE(late_handler_unmaps), CASE(static_destructor_runs_after_fini),
      CASE(local_static_is_destroyed_before_fini), CASE(thread_local_is_destroyed_at_exit),
      CASE(exception_unwinds_past_running_work))
