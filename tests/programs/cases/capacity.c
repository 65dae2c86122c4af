/* What fits under GCC's plugin fits under offmap, and a limit or a spill changes what fits.

   flags: -fopenacc
   env: OFFMAP_HOST_MEMORY=4G DOUBLE_MEMORY=4G
   alone@gpu:

   case: arrays_fill_the_device
   stock: passes
   case: kept_arrays_pin_nothing_of_the_others
   stock: passes
   case: small_tables_pin_nothing_of_large_fields
   stock: passes
   case: reported_free_memory_can_be_had
   case: limit_caps_the_process
   env: OFFMAP_MEMORY_LIMIT=256M PMI_RANK=3
   stderr: (libgomp|offmap): .*requested 100.0 MiB on device 0 of rank 3.*limit is 256.0 MiB.*--memory-limit.*--spill.*
   report: peak_reserved_bytes <= 256 << 20
   case: job_beyond_the_limit_spills
   env: OFFMAP_MEMORY_LIMIT=100M OFFMAP_SPILL=32M
   stderr: offmap: device 0 has reached its memory limit of 100.0 MiB; spilling up to 32.0 MiB to host memory.*
   report: peak_reserved_bytes <= 100 << 20 and spilled_maps >= 2 and peak_spilled_bytes >= 20 << 20
   case: job_beyond_the_limit_spills.staging_is_counted_apart
   except: layer
   env: OFFMAP_MEMORY_LIMIT=100M OFFMAP_SPILL=32M
   stderr: offmap: device 0 has reached its memory limit.*
   report: peak_reserved_bytes <= 100 << 20 and peak_staging_bytes > 0
*/
#include <sys/mman.h>
#include "case.h"

#define MIB ((size_t)1 << 20)

static void *blocks[4096];
static size_t sizes[4096];

static size_t free_memory(void) { return acc_get_property(0, acc_device_nvidia, acc_property_free_memory); }

/* Returns the free memory, after taking all but 4 GiB of a large device to keep the run short. */
static size_t start(void) {
  store_later(device_int(), 1, 0, acc_async_sync);
  if (free_memory() > 8192 * MIB) CHECK(acc_malloc(free_memory() - 4096 * MIB));
  return free_memory();
}

/* Allocates blocks of the sizes that `size_of` gives until they add up to `total`, and counts them. */
static int fill(size_t total, size_t (*size_of)(int)) {
  int count = 0;
  for (size_t live = 0; live += sizes[count] = size_of(count), live <= total; count++)
    CHECK((blocks[count] = acc_malloc(sizes[count])));
  return count;
}

static size_t twelve(int) { return 12 * MIB; }
static size_t eleven(int) { return 11 * MIB; }
static size_t eight(int) { return 8 * MIB; }
static size_t field_or_table(int i) { return i % 2 ? 3 * MIB / 2 : 14 * MIB; }
static size_t any_size(int) { return MIB + rand() % (15 * MIB); }

static void arrays_fill_the_device(void) {
  size_t device = start();
  for (int i = fill(device / 100 * 98, twelve); i--;) acc_free(blocks[i]);
  fill(device / 100 * 90, eleven);
}

static void kept_arrays_pin_nothing_of_the_others(void) {
  size_t device = start();
  for (int i = fill(device / 10 * 8, eight); i--;)
    if (i % 4) acc_free(blocks[i]);
  CHECK(acc_malloc(device / 100 * 78));
}

static void small_tables_pin_nothing_of_large_fields(void) {
  size_t device = start();
  for (int i = fill(device / 10 * 7, field_or_table); i--;)
    if (i % 2 == 0) acc_free(blocks[i]);
  CHECK(acc_malloc(device / 100 * 89));
}

static void reported_free_memory_can_be_had(void) {
  size_t device = start();
  for (int i = fill(device / 10 * 7, any_size); i--;)
    if (rand() % 5) acc_free(blocks[i]);
  CHECK(free_memory() > device / 4 * 3 && acc_malloc(free_memory()));
}

static void limit_caps_the_process(void) {
  CHECK(start() <= 256 * MIB);
  CHECK(acc_malloc(100 * MIB) && acc_malloc(100 * MIB) && !acc_malloc(100 * MIB));
  CHECK(free_memory() <= 56 * MIB && acc_malloc(free_memory()));
}

static void job_beyond_the_limit_spills(void) {
  enum { ARRAYS = 11, N = 10 * MIB / sizeof(int) };
  int *all = mmap(NULL, ARRAYS * sizeof(int[N]), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(all != MAP_FAILED);
  for (int k = 0; k < ARRAYS; k++) {
    all[k * N] = k, all[k * N + N - 1] = 2 * k;
    acc_copyin(all + k * N, sizeof(int[N]));
  }
  for (int *a = all; a < all + ARRAYS * N; a += N) {
#pragma acc parallel num_gangs(1) present(a[0:N]) async(1)
    a[N / 2] = a[0] + a[N - 1];
  }
  acc_wait_all();
  for (int k = 0; k < ARRAYS; k++) {
    acc_copyout(all + k * N, sizeof(int[N]));
    CHECK(all[k * N + N / 2] == 3 * k);
  }
}

CASES(CASE(arrays_fill_the_device), CASE(kept_arrays_pin_nothing_of_the_others),
      CASE(small_tables_pin_nothing_of_large_fields), CASE(reported_free_memory_can_be_had),
      CASE(limit_caps_the_process), CASE(job_beyond_the_limit_spills))
