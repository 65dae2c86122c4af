/* C++ objects that own device memory, and are destroyed while work is running or after fini.

   flags: -fopenacc
   portable: yes
   stdout: destroyed

   case: static_destructor_runs_after_fini
   report: drained >= 1 and abandoned == 0

   case: static_destructor_runs_after_fini.abandon
   env: OFFMAP_FINI=abandon
   stderr: offmap: abandoned.*
   report: abandoned >= 1

   case: local_static_is_destroyed_before_fini
   report: abandoned == 0

   case: thread_local_is_destroyed_at_exit
   report: abandoned == 0

   case: exception_unwinds_past_running_work
   status: 2
   report: abandoned == 0
*/
#include <memory>
#include <stdexcept>
#include <vector>
#include "case.h"

class Field {
  static constexpr int size = 1 << 16;
  std::vector<int> values = std::vector<int>(size, 1);
  int *total = device_int();

public:
  Field() { acc_copyin_async(values.data(), size * sizeof(int), 1); }
  Field(const Field &) = delete;

  ~Field() {
    acc_delete(values.data(), size * sizeof(int));
    acc_free(total);
    puts("destroyed");
  }

  void start_sum() {
    int *a = values.data(), *out = total;
#pragma acc parallel num_gangs(1) present(a[0:size]) deviceptr(out) async(1)
    *out = a[slowly(0, SHORT)] + a[size - 1];
  }
};

// Constructed before libgomp registers its exit handler, so destroyed after that has run.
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

CASES(CASE(static_destructor_runs_after_fini), CASE(local_static_is_destroyed_before_fini),
      CASE(thread_local_is_destroyed_at_exit), CASE(exception_unwinds_past_running_work))
