/* Mistakes in OpenACC programs. */
#include <stdlib.h>
#include <sys/mman.h>
#include "case.h"

enum { N = 1000, BIG = 1 << 20 };
static float a[N], b[N], c[N];
static int declared[N];
#pragma acc declare create(declared)

/* check: race: a region writes .* which a region on another queue reads */
static void overwrites_what_is_read(void) {
#pragma acc data copy(a, b, c) // [mapped]
  {
#pragma acc parallel loop async(1) // [reads]
    for (int i = 0; i < N; i++) c[i] = b[i] + a[i];
#pragma acc parallel loop async(2) // [writes]
    for (int i = 0; i < N; i++) a[i] = 0;
#pragma acc wait
  }
}

/* check: race: a region reads byte \d+ of a block of 16.0 MiB, which a region on another queue writes */
static void halves_overlap_by_one_element(void) {
  enum { HALF = BIG / 2 + 100 };
  double *u = calloc(BIG, sizeof *u), *v = calloc(BIG, sizeof *v);
#pragma acc data copy(u[0:BIG], v[0:BIG])
  {
#pragma acc parallel loop async(1) // [writes]
    for (int i = 0; i < HALF; i++) u[i] = 1;
#pragma acc parallel loop async(2) // [reads]
    for (int i = HALF; i < BIG; i++) v[i] = u[i] - u[i - 1];
#pragma acc wait
  }
}

/* check: race: a region reads .* which a region on a queue writes */
static void reads_one_element_and_aborts(void) {
  double *u = calloc(BIG, sizeof *u), seen;
#pragma acc enter data copyin(u[0:BIG])
#pragma acc parallel loop present(u[0:BIG]) async(1) // [writes]
  for (int i = 0; i < BIG; i++) u[i] = 1;
#pragma acc parallel num_gangs(1) present(u[0:BIG]) copyout(seen) // [reads]
  seen = u[123457];
  abort();
}

/* check: race: a region reads .* which a region on another queue writes */
static void both_have_reductions(void) {
  float written = 0, read = 0;
#pragma acc data copy(a, written, read)
  {
#pragma acc parallel loop reduction(+: written) async(1) // [writes]
    for (int i = 0; i < N; i++) written += a[i] = i;
#pragma acc parallel loop reduction(+: read) async(2) // [reads]
    for (int i = 0; i < N; i++) read += a[i];
#pragma acc wait
  }
}

/* check: race: a region reads .* which an upload on another queue writes */
static void upload_is_on_another_queue(void) {
#pragma acc data create(a) copyout(b)
  {
#pragma acc update device(a[500:10]) async(1) // [writes]
#pragma acc parallel loop async(2) // [reads]
    for (int i = 0; i < N; i++) b[i] = a[i];
#pragma acc wait
  }
}

/* check: race: an upload reads host memory that a download on another queue writes */
static void result_travels_through_the_host(void) {
#pragma acc parallel loop copyout(a) async(1) // [writes]
  for (int i = 0; i < N; i++) a[i] = 1;
#pragma acc parallel loop copyin(a) copyout(b) async(2) // [reads]
  for (int i = 0; i < N; i++) b[i] = a[i];
#pragma acc wait
}

/* check: race: the program frees a block of .* which a region on a queue writes */
static void frees_before_the_wait(void) {
#pragma acc enter data create(a)
#pragma acc parallel loop present(a) async(1) // [writes]
  for (int i = 0; i < N; i++) a[i] = 1;
#pragma acc exit data delete(a) // [frees]
#pragma acc wait
}

/* check: race: a region reads .* which a region on another queue writes */
static void joins_another_queue(void) {
#pragma acc data copy(a, b, c)
  {
#pragma acc parallel loop async(1) // [writes]
    for (int i = 0; i < N; i++) a[i] = 1;
#pragma acc parallel loop async(2)
    for (int i = 0; i < N; i++) b[i] = 1;
#pragma acc parallel loop async(3) wait(2) // [reads]
    for (int i = 0; i < N; i++) c[i] = a[i] + b[i];
#pragma acc wait
  }
}

/* check@host: race: a download reads .* which a region on a queue writes */
static void one_late_checkpoint(void) {
#pragma acc data copy(a)
  {
    for (int step = 0; step < 300; step++) {
#pragma acc parallel loop async(1) // [writes]
      for (int i = 0; i < N; i++) a[i] += 1;
      if (step == 290) {
#pragma acc update self(a) // [reads]
      }
#pragma acc wait(1)
    }
  }
}

/* check: race: a region reads byte 0 of a declared variable of .* */
static void declared_variable(void) {
#pragma acc parallel loop async(1) // [writes]
  for (int i = 0; i < N; i++) declared[i] = i + 1;
#pragma acc parallel loop copyout(b) async(2) // [reads]
  for (int i = 0; i < N; i++) b[i] = declared[i];
#pragma acc wait
}

/* check: overrun: a region wrote up to 4 bytes past the end of a block of 3.9 KiB */
static void overruns_at_a_late_step(void) {
  float *u = calloc(N, sizeof *u);
#pragma acc enter data copyin(u[0:N]) // [mapped]
  for (int step = 0; step < 200; step++) {
#pragma acc parallel loop present(u[0:N]) async(1) // [region]
    for (int i = 0; i < N + (step == 190); i++) u[i] = i;
  }
#pragma acc wait
#pragma acc exit data delete(u[0:N])
}

/* check: overrun: a region wrote up to 24 bytes before the start of a block of 80 B */
static void copies_one_guard_zone_to_another(void) {
  double *from = acc_malloc(80);
  double *to = acc_malloc(80); // [allocated]
#pragma acc parallel loop deviceptr(from, to) // [region]
  for (int i = -3; i < 10; i++) to[i] = from[i];
  acc_free(from), acc_free(to);
}

/* check: overrun: a region wrote at least \d+ bytes past the end */
static void runs_on_through_its_neighbours(void) {
  char *blocks[8];
  for (int i = 0; i < 8; i++) blocks[i] = acc_malloc(1000);
  char *lowest = blocks[0];
  for (int i = 0; i < 8; i++) lowest = blocks[i] < lowest ? blocks[i] : lowest;
#pragma acc parallel loop deviceptr(lowest) // [region]
  for (int i = 0; i < 30000; i++) lowest[i] = 0;
  for (int i = 0; i < 8; i++) acc_free(blocks[i]);
}

struct row {
  float *cells;
};

/* check: overrun: a region wrote up to 4 bytes past the end of a block of 40 B */
static void overruns_a_member_among_many_blocks(void) {
  struct row rows[50];
  for (int i = 0; i < 50; i++) {
    rows[i].cells = calloc(10, sizeof(float));
    struct row *row = &rows[i];
#pragma acc enter data copyin(row[0:1])
#pragma acc enter data copyin(row->cells[0:10]) // [mapped]
  }
  struct row *row = &rows[45];
#pragma acc parallel loop present(row[0:1]) // [region]
  for (int i = 0; i <= 10; i++) row->cells[i] = 1;
  for (row = rows; row < rows + 50; row++) {
#pragma acc exit data delete(row->cells[0:10])
#pragma acc exit data delete(row[0:1])
  }
}

/* check@host: unmapped: a region followed the pointer at byte 16 of a block of 32 B to host memory */
static void third_row_is_forgotten(void) {
  static float on_host[10];
  struct row rows[4] = {{a}, {b}, {on_host}, {c}};
#pragma acc data copy(rows) // [mapped]
#pragma acc data copy(a, b, c)
  {
    for (int i = 0; i < 4; i++)
      if (i != 2) acc_attach((void **)&rows[i].cells);
    for (int i = 0; i < 4; i++) {
#pragma acc parallel num_gangs(1) // [region]
      rows[i].cells[3] = 1; // [statement]
    }
  }
}

/* check@host: unmapped: a region followed .* to host memory */
static void host_pointer_is_passed_as_a_device_pointer(void) {
  float on_stack[10], *p = on_stack;
#pragma acc parallel loop deviceptr(p) // [region]
  for (int i = 0; i < 10; i++) p[i] = i;
}

/* check@host: unmapped: a region followed .* to host memory */
/* prints: 1 */
static void shared_memory_is_written_once(void) {
  int *count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
#pragma acc parallel num_gangs(1) deviceptr(count) async(1)
  *count += 1;
#pragma acc wait
  printf("%d\n", *count);
}

/* check: queue A was never waited for: 1 operation, no kernel, last copy at */
static void copy_is_never_waited_for(void) {
#pragma acc data copyin(b)
#pragma acc parallel num_gangs(1)
  b[0] = 1;
#pragma acc enter data create(a)
#pragma acc exit data copyout(a) async(7) // [at]
}

CASES(CASE(overwrites_what_is_read), CASE(halves_overlap_by_one_element), CASE(reads_one_element_and_aborts),
      CASE(upload_is_on_another_queue), CASE(result_travels_through_the_host), CASE(frees_before_the_wait),
      CASE(joins_another_queue), CASE(one_late_checkpoint), CASE(declared_variable), CASE(overruns_at_a_late_step),
      CASE(copies_one_guard_zone_to_another), CASE(runs_on_through_its_neighbours),
      CASE(overruns_a_member_among_many_blocks), CASE(third_row_is_forgotten),
      CASE(host_pointer_is_passed_as_a_device_pointer), CASE(copy_is_never_waited_for), CASE(both_have_reductions),
      CASE(shared_memory_is_written_once))
