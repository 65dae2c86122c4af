// Mistakes in OpenMP programs, and correct programs that look like them.
#include <cstdlib>
#include <vector>
#include "case.h"

enum { N = 1000 };
static int a[N], b[N], c[N];

static void both_only_read() {
#pragma omp target teams distribute parallel for map(to: a) map(from: b) nowait
  for (int i = 0; i < N; i++) b[i] = a[i];
#pragma omp target teams distribute parallel for map(to: a) map(from: c) nowait
  for (int i = 0; i < N; i++) c[i] = a[i];
#pragma omp taskwait
}

// The second region keeps the first one's block alive, so no free shows that the first has ended.
static void depends_on_one_of_two_sharers() {
#pragma omp target data map(b, c)
  {
#pragma omp target map(to: a) nowait depend(out: b)
    b[0] = a[0] + 1;
#pragma omp target map(to: a) nowait
    c[0] = slowly(a[0], BRIEF);
#pragma omp target nowait depend(inout: b)
    b[0] += 1;
#pragma omp taskwait
  }
  CHECK(b[0] == 2);
}

// libgomp never frees this region's block, so only the download shows the wait.
static void region_maps_two_members_and_is_waited_for() {
  struct { int in[N], out[N]; } both = {};
#pragma omp target map(to: both.in) map(from: both.out) nowait
  for (int i = 0; i < N; i++) both.out[i] = both.in[i] + 1;
#pragma omp taskwait
  CHECK(both.out[N - 1] == 1);
}

// Nothing is uploaded to the gap between the region's arguments and its array.
static void array_is_aligned_far_from_the_arguments() {
  alignas(256) static int large[100 * N];
#pragma omp target map(large)
  large[0] += 1;
}

static void threads_take_a_slice_each() {
#pragma omp target data map(a)
#pragma omp parallel for num_threads(4)
  for (int start = 0; start < N; start += 125) {
#pragma omp target teams distribute parallel for thread_limit(4) nowait
    for (int i = start; i < start + 125; i++) a[i] += 1;
  }
  CHECK(a[0] == 1 && a[N - 1] == 1);
}

static void both_reduce_into_one_variable() {
  int sum = 0;
#pragma omp target data map(sum)
  {
    for (int round = 0; round < 2; round++) {
#pragma omp target teams distribute parallel for reduction(+: sum) map(sum) nowait
      for (int i = 0; i < N; i++) sum += 1;
    }
#pragma omp taskwait
  }
  CHECK(sum == 2 * N);
}

static void allocation_is_filled_to_its_last_byte() {
  int device = omp_get_default_device();
  char *bytes = static_cast<char *>(omp_target_alloc(15, device));
#pragma omp target is_device_ptr(bytes)
  for (int i = 0; i < 15; i++) bytes[i] = 0;
  omp_target_free(bytes, device);
}

static void part_of_a_structure_is_mapped() {
  struct { int before[50], mapped[10], after; } s = {};
#pragma omp target map(s.mapped, s.after)
  for (int i = 0; i < 10; i++) s.mapped[i] = s.after = 1;
#pragma omp target enter data map(to: s.mapped, s.after)
#pragma omp target exit data map(from: s.mapped, s.after)
}

// check: race: a download reads .* which a nowait region writes
static void update_before_the_taskwait() {
#pragma omp target data map(a)
  {
#pragma omp target teams distribute parallel for nowait // [writes]
    for (int i = 0; i < N; i++) a[i] = 1;
#pragma omp target update from(a) // [reads]
#pragma omp taskwait
  }
}

// check: race: a region reads .* which a nowait region writes
static void region_after_an_unrelated_one() {
#pragma omp target data map(a, b, c)
  {
#pragma omp target teams distribute parallel for thread_limit(4) nowait // [writes]
    for (int i = 0; i < N; i++) a[i] = 1;
#pragma omp target nowait
    c[0] = slowly(1, SHORT);
#pragma omp target teams distribute parallel for thread_limit(4) // [reads]
    for (int i = 0; i < N; i++) b[i] = a[i];
#pragma omp taskwait
  }
}

// check: overrun: a region wrote up to 4 bytes past the end of a block
static void one_past_its_own_array() {
  std::vector<int> storage(N);
  int *p = storage.data();
#pragma omp target teams distribute parallel for map(p[0:N]) // [region] [mapped]
  for (int i = 0; i <= N; i++) p[i] = i;
}

// check: overrun: a region wrote up to 4 bytes before the start of a block
static void one_before_its_own_array() {
  std::vector<int> storage(N);
  int *p = storage.data();
#pragma omp target map(p[0:N]) // [region] [mapped]
  for (int i = N - 1; i >= -1; i--) p[i] = 77;
}

// check@host: unmapped: a region followed the pointer at byte \d+ of a block of .* to host memory
static void vector_is_mapped_without_its_elements() {
  std::vector<double> v(N);
#pragma omp target teams distribute parallel for map(v) // [region] [mapped]
  for (int i = 0; i < N; i++) v[i] = i;
}

// check@host: unmapped: a region followed a (null pointer|pointer that it was given)
static void pointer_is_never_mapped() {
  int *p = static_cast<int *>(calloc(N, sizeof *p));
#pragma omp target // [region]
  p[5] = 1; // [statement]
}

// check: 2 blocks never freed
static void destructor_forgets_to_unmap() {
  struct field {
    int *cells = new int[N];
    field() {
      int *first = cells;
#pragma omp target enter data map(alloc: first[0:N]) // [from]
    }
  } one, other;
  int *p = one.cells, *q = other.cells;
#pragma omp target
  p[0] = q[0] = 1;
}

CASES(CASE(array_is_aligned_far_from_the_arguments), CASE(region_maps_two_members_and_is_waited_for),
      CASE(both_only_read), CASE(depends_on_one_of_two_sharers), CASE(threads_take_a_slice_each),
      CASE(both_reduce_into_one_variable), CASE(allocation_is_filled_to_its_last_byte),
      CASE(part_of_a_structure_is_mapped), CASE(update_before_the_taskwait), CASE(region_after_an_unrelated_one),
      CASE(one_past_its_own_array), CASE(one_before_its_own_array), CASE(vector_is_mapped_without_its_elements),
      CASE(pointer_is_never_mapped), CASE(destructor_forgets_to_unmap))
