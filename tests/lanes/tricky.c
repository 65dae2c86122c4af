/* Loops that lean on what OpenMP promises, or that are easy to spread wrongly. It prints and takes
   its argument as the programs of generate.py do. Every conforming implementation prints the same. */
#include <complex.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define EACH for (int i = 0; i < n; i++)
#define LOOP(...) PRAGMA(omp target teams distribute parallel for __VA_ARGS__) EACH
/* `a` starts as small whole numbers, and is part of the checksum afterwards. So is the result. */
#define CASE(name) static double name(double *a, int n)

enum { CELLS = 1 << 17 };

#pragma omp declare target
#define APART __attribute__((noipa)) static
APART void add_to(double *sum, double term) { *sum += term; }
APART void point_at(double **pointer, double *target) { *pointer = target; }
struct triple { double x[3]; };
APART struct triple rotated(struct triple t) { return (struct triple){{t.x[1], t.x[2], t.x[0]}}; }
APART void count_in(int *count) {
#pragma omp atomic
  ++*count;
}
static inline void add_and_double(double *cell) {
#pragma omp atomic
  *cell += 4;
  *cell *= 2;
}
#pragma omp end declare target

CASE(one_thread_in_order) {
  LOOP(num_teams(1) thread_limit(1)) a[i + 1] = fmod(a[i] * 3 + 1, 1009);
  return 0;
}

CASE(one_thread_by_variables) {
  int one = n >= 0;
  LOOP(num_teams(one) num_threads(one)) a[0] += i;
  return 0;
}

CASE(one_thread_with_a_reduction) {
  double sum = 1;
  LOOP(num_teams(1) thread_limit(1) reduction(+: sum)) sum += a[i + 1] = fmod(a[i] * 3 + 1, 1009);
  return sum;
}

CASE(one_thread_with_simd) {
  LOOP(simd num_teams(1) thread_limit(1)) a[i] += i;
  return 0;
}

CASE(one_team_without_parallel) {
#pragma omp target teams distribute num_teams(1)
  EACH a[i + 1] = fmod(a[i] * 3 + 1, 1009);
  return 0;
}

CASE(teams_counted_by_a_reduction) {
  int teams = 0;
#pragma omp target teams num_teams(1) reduction(+: teams)
  {
#pragma omp distribute parallel for
    EACH a[i]++;
    teams++;
  }
  return teams;
}

CASE(teams_counted_in_a_sum) {
  double sum = 0;
#pragma omp target teams num_teams(1) reduction(+: sum)
  {
    sum = 7;
#pragma omp distribute parallel for reduction(+: sum)
    EACH sum += a[i];
  }
  return sum;
}

CASE(square_of_a_teams_sum) {
  double square = 0;
#pragma omp target teams num_teams(1) reduction(+: square)
  {
    double sum = 0;
#pragma omp distribute parallel for reduction(+: sum)
    EACH sum += a[i];
    square += sum * sum;
  }
  return square;
}

CASE(largest_of_a_teams_sum) {
  double largest = 0;
#pragma omp target teams num_teams(1) reduction(max: largest)
  {
    double sum = 0;
#pragma omp distribute parallel for reduction(+: sum)
    EACH sum += a[i];
    largest = sum;
  }
  return largest;
}

CASE(variable_of_a_team) {
  int result = 0;
#pragma omp target teams num_teams(1) map(tofrom: result)
  {
    int count = 0;
#pragma omp distribute parallel for
    EACH count_in(&count);
    result = count;
  }
  return result + a[0];
}

CASE(variable_of_a_lane) {
  int total = 0;
#pragma omp target teams reduction(+: total)
  {
    int count = 0;
#pragma omp distribute parallel for
    EACH count_in(&count);
    total += count;
  }
  return total + a[0];
}

CASE(slot_for_each_thread) {
  double slots[4] = {0};
  LOOP(num_teams(1) num_threads(4) schedule(static, 1) map(tofrom: slots)) slots[omp_get_thread_num()] += a[i];
  return slots[0] + slots[1] + slots[2] + slots[3];
}

CASE(slot_for_each_thread_of_each_team) {
  double slots[64] = {0}, sum = 0;
  LOOP(num_teams(8) thread_limit(8) map(tofrom: slots)) slots[omp_get_team_num() * 8 + omp_get_thread_num()] += a[i];
  for (int slot = 0; slot < 64; slot++) sum += slots[slot];
  return sum;
}

CASE(threads_within_their_limit) {
  LOOP(thread_limit(3) schedule(static, 2)) a[i] = omp_get_num_threads() <= 3 && omp_get_thread_num() < 3;
  return 0;
}

CASE(inside_a_parallel_region) {
  LOOP() a[i] = omp_get_level() + 2 * (omp_get_thread_limit() > 0);
  return 0;
}

CASE(same_share_in_two_loops) {
#pragma omp target teams
  {
#pragma omp distribute dist_schedule(static)
    EACH a[i] += i;
#pragma omp distribute dist_schedule(static)
    EACH a[i] *= 2;
  }
  return 0;
}

CASE(two_parallel_loops) {
#pragma omp target teams
  {
#pragma omp distribute parallel for dist_schedule(static)
    EACH a[i] += i;
#pragma omp distribute parallel for dist_schedule(static)
    EACH a[i] *= 2;
  }
  return 0;
}

CASE(share_found_by_hand) {
#pragma omp target teams
  {
    int size = n / omp_get_num_teams(), rest = n % omp_get_num_teams();
    if (omp_get_team_num() < rest) size++, rest = 0;
    for (int i = 0; i < size; i++) a[size * omp_get_team_num() + rest + i] += 3;
  }
  return 0;
}

CASE(last_index) {
  int i = -1, j = -1;
  double value = -1;
#pragma omp target teams distribute parallel for collapse(2) lastprivate(i, j, value)
  for (i = 0; i <= n / 8; i++)
    for (j = 7; j > 0; j -= 2) value = a[i + j];
  return i * 1000 + j * 20 + value;
}

CASE(last_index_with_simd) {
  int i = -1;
  double value = -1;
#pragma omp target teams distribute parallel for simd lastprivate(i, value)
  for (i = 0; i <= n; i += 3) value = a[i];
  return i * 20 + value;
}

CASE(last_array) {
  double last[3] = {0};
  LOOP(lastprivate(last)) last[0] = i, last[1] = a[i], last[2] = -i;
  return n ? last[0] + 5 * last[1] + 2 * last[2] : 0;
}

CASE(linear_index) {
  int i;
#pragma omp target teams distribute parallel for simd linear(i: 2) safelen(4) simdlen(2)
  for (i = 0; i < n; i += 2) a[i] += i;
  return 0;
}

CASE(own_copy) {
  double table[4] = {1, 2, 3, n};
  LOOP(firstprivate(table)) {
    table[i & 3] += i;
    a[i] += table[i & 3] + table[3];
    table[i & 3] -= i;
  }
  return table[0];
}

CASE(pointer_as_index) {
#pragma omp target teams distribute parallel for
  for (double *cell = a; cell < a + n; cell++) *cell += 2;
  return 0;
}

CASE(index_near_the_largest) {
#pragma omp target teams distribute parallel for
  for (unsigned i = -1u - n; i < -1u; i++) a[-2u - i] += i % 5;
#pragma omp target teams distribute parallel for simd
  for (long i = (1L << 40) + n; i > 1L << 40; i--) a[i - (1L << 40)] += i % 5;
  return 0;
}

CASE(negative_count) {
  double sum = 3;
#pragma omp target teams distribute parallel for reduction(+: sum)
  for (int i = 5; i < -n; i++) sum += a[0]++;
  return sum;
}

CASE(triangle) {
  int side = sqrt(n);
#pragma omp target teams distribute parallel for collapse(2)
  for (int j = 0; j < side; j++)
    for (int i = j; i < side; i++) a[j * side + i] += i;
  return 0;
}

CASE(rows_with_inner_parallel) {
#pragma omp target teams distribute
  for (int j = 0; j < n / 50; j++) {
    double sum = 0;
#pragma omp parallel for reduction(+: sum)
    for (int i = 0; i < 50; i++) sum += a[j * 50 + i];
    a[j * 50] = sum;
  }
  return 0;
}

CASE(rows_with_inner_simd) {
#pragma omp target teams distribute parallel for
  for (int j = 0; j < n / 50; j++) {
    double sum = 0;
#pragma omp simd reduction(+: sum)
    for (int i = 0; i < 50; i++) sum += a[j * 50 + i];
    a[j * 50] = sum;
  }
  return 0;
}

CASE(one_inner_simd_loop) {
#pragma omp target teams distribute parallel for
  for (int j = 0; j < 1; j++)
#pragma omp simd
    EACH a[i] += i + j;
  return 0;
}

CASE(section_of_an_array) {
  double bins[4] = {1, 2, 3, 4};
  LOOP(reduction(+: bins[0:4])) bins[i % 4] += a[i];
  return bins[0] + 2 * bins[1] + 3 * bins[2] + 5 * bins[3];
}

CASE(reduction_through_its_address) {
  double sum = 1;
  LOOP(reduction(+: sum)) add_to(&sum, a[i]);
  return sum;
}

CASE(complex_sum) {
  double complex sum = 1;
  LOOP(reduction(+: sum)) sum += a[i] + 2 * I;
  return creal(sum) + 3 * cimag(sum);
}

CASE(small_integers) {
  unsigned char sum = 1;
  short largest = -5;
  LOOP(reduction(+: sum)) sum += i;
  LOOP(reduction(max: largest)) largest = largest > a[i] ? largest : a[i];
  return sum + 1000 * largest;
}

CASE(all_and_any) {
  int all = 1, any = 0;
  LOOP(reduction(&&: all) reduction(||: any)) all = all && a[i] < 10, any = any || i == 777;
  return all + 2 * any;
}

struct sample { long pairs, count; };
#pragma omp declare reduction(merge: struct sample: \
    omp_out.pairs += omp_in.pairs + omp_out.count * omp_in.count, omp_out.count += omp_in.count)
CASE(fields_that_depend_on_each_other) {
  struct sample sample = {0, 0};
  LOOP(reduction(merge: sample)) sample.pairs += sample.count++;
  return sample.pairs + sample.count + a[0];
}

struct extreme { double value; int at; };
#pragma omp declare reduction(first_largest: struct extreme: omp_out = omp_in.value > omp_out.value || \
    (omp_in.value == omp_out.value && omp_in.at < omp_out.at) ? omp_in : omp_out) initializer(omp_priv = {-1, 0})
CASE(place_of_the_largest) {
  struct extreme best = {-1, 0};
  LOOP(reduction(first_largest: best)) if (a[i] > best.value) best = (struct extreme){a[i], i};
  return best.value + 100 * best.at;
}

CASE(atomic_then_read) {
  LOOP() {
#pragma omp atomic
    a[i] += 4;
    a[i] *= 2;
  }
  return 0;
}

CASE(atomic_then_read_in_one_iteration) {
#pragma omp target teams distribute
  for (int i = 0; i < 1; i++) {
#pragma omp atomic
    a[i] += n;
    a[i] *= 2;
  }
  return 0;
}

CASE(atomic_after_the_loop) {
#pragma omp target teams
  {
    int last = -1;
#pragma omp distribute
    EACH last = i;
    if (last == n - 1 && n > 0) add_and_double(a);
  }
  return 0;
}

CASE(tickets) {
  int next = 0;
  LOOP(map(tofrom: next)) {
    int ticket;
#pragma omp atomic capture
    ticket = next++;
    a[ticket] += ticket;
  }
  return next;
}

CASE(tickets_of_a_team) {
#pragma omp target teams num_teams(1)
  {
    int next = 0;
#pragma omp distribute parallel for
    EACH {
      int ticket;
#pragma omp atomic capture
      ticket = next++;
      a[ticket] += ticket;
    }
  }
  return 0;
}

CASE(read_before_the_threads_write) {
#pragma omp target teams num_teams(1)
  {
    double pivot = a[1];
#pragma omp distribute parallel for
    EACH a[i] += pivot;
  }
  return 0;
}

CASE(teams_counted_without_parallel) {
  int teams = 0;
#pragma omp target teams num_teams(1) reduction(+: teams)
  {
#pragma omp distribute
    EACH a[i]++;
    teams++;
  }
  return teams;
}

CASE(array_of_a_team) {
#pragma omp target teams distribute
  for (int j = 0; j < n / 5; j++) {
    double row[5];
    for (int i = 0; i < 5; i++) row[i] = a[j * 5 + i];
#pragma omp parallel for
    for (int i = 0; i < 5; i++) row[i] *= i + j % 3;
    for (int i = 0; i < 5; i++) a[j * 5 + i] = row[4 - i];
  }
  return 0;
}

CASE(threads_started_many_times) {
#pragma omp target teams distribute
  for (int j = 0; j < n / 600; j++)
    for (int round = 0; round < 4; round++) {
      double *from = a + j * 600 + round % 2 * 300, *to = a + j * 600 + 300 - round % 2 * 300;
#pragma omp parallel for
      for (int i = 0; i < 300; i++) to[i] = from[299 - i] + from[i * 7 % 300];
    }
  return 0;
}

CASE(rows_of_uneven_length) {
  int rows = 0;
#pragma omp target teams distribute map(tofrom: rows)
  for (int j = 0; j < n / 6; j++) {
    int last = -1;
    if (j % 5 == 0) continue;
    count_in(&rows);
#pragma omp parallel for lastprivate(last)
    for (int i = 0; i <= j % 6; i++) last = a[j * 6 + i] += i;
    a[j * 6] += last;
  }
  return rows;
}

CASE(row_in_order_by_one_thread) {
#pragma omp target teams distribute thread_limit(1)
  for (int j = 0; j < n / 400; j++)
#pragma omp parallel for
    for (int i = j * 400 + 1; i < j * 400 + 400; i++) a[i] = fmod(a[i - 1] * 3 + 1, 1009);
  return 0;
}

CASE(rows_with_inner_parallel_simd) {
#pragma omp target teams distribute
  for (int j = 0; j < n / 700; j++) {
    float sum = 0;
#pragma omp parallel for simd reduction(+: sum)
    for (int i = 0; i < 700; i++) sum += a[j * 700 + i]++;
    a[j * 700] = sum;
  }
  return 0;
}

CASE(pointers_to_private_arrays) {
  LOOP() {
    double left[2] = {a[i], 1}, right[2] = {2, i}, *chosen, *both[2] = {left, right};
    point_at(&chosen, both[i & 1]);
    chosen[1] += 5;
    a[i] = left[1] + 3 * right[1] + chosen[0];
  }
  return 0;
}

CASE(bytes_of_a_private_variable) {
  LOOP() {
    volatile union { double whole; unsigned char bytes[8]; short halves[4]; } cell = {a[i]};
    cell.bytes[7] ^= 0x80;
    a[i] = cell.whole + cell.halves[3] + cell.bytes[6];
  }
  return 0;
}

CASE(structures_by_value) {
  LOOP() {
    struct triple t = rotated((struct triple){{a[i], i, 2}}), copy;
    memcpy(&copy, &t, 8 + 8 * (i % 3));
    a[i] = copy.x[0] + 2 * t.x[1] + 3 * t.x[2];
  }
  return 0;
}

CASE(results_through_pointers) {
  LOOP() {
    int exponent;
    double whole, fraction = modf(a[i] / 4, &whole);
    a[i] = frexp(i + 1, &exponent) * (1 << 20);
    a[i] += exponent + whole + 8 * fraction;
  }
  return 0;
}

CASE(memory_of_the_heap) {
  LOOP(num_teams(8) thread_limit(4)) if (i < 500) {
    double *own = malloc(sizeof *own);
    *own = i;
    add_to(own, a[i]);
    a[i] = *own;
    free(own);
  }
  return 0;
}

CASE(uneven_work) {
  LOOP() {
    if (i % 3 == 1) continue;
    for (long at = i + 1; at > 1; at = at % 2 ? 3 * at + 1 : at / 2) a[i]++;
  }
  return 0;
}

CASE(regions_that_do_not_wait) {
  for (int round = 0; round < 3; round++) LOOP(nowait depend(inout: a[0])) a[i] = 2 * a[i] + round;
#pragma omp taskwait
  return 0;
}

static double (*const cases[])(double *, int) = {
  one_thread_in_order, one_thread_by_variables, one_thread_with_a_reduction, one_thread_with_simd,
  one_team_without_parallel, teams_counted_by_a_reduction, teams_counted_in_a_sum, square_of_a_teams_sum,
  largest_of_a_teams_sum, variable_of_a_team, variable_of_a_lane, slot_for_each_thread,
  slot_for_each_thread_of_each_team, threads_within_their_limit, inside_a_parallel_region,
  same_share_in_two_loops, two_parallel_loops, share_found_by_hand, last_index, last_index_with_simd,
  last_array, linear_index, own_copy, pointer_as_index, index_near_the_largest, negative_count,
  triangle, rows_with_inner_parallel, rows_with_inner_simd, one_inner_simd_loop,
  section_of_an_array, reduction_through_its_address, complex_sum, small_integers, all_and_any,
  fields_that_depend_on_each_other, place_of_the_largest, atomic_then_read, atomic_then_read_in_one_iteration,
  atomic_after_the_loop, tickets, pointers_to_private_arrays, bytes_of_a_private_variable,
  structures_by_value, results_through_pointers, memory_of_the_heap, uneven_work,
  regions_that_do_not_wait, tickets_of_a_team, read_before_the_threads_write, teams_counted_without_parallel,
  array_of_a_team, threads_started_many_times, rows_of_uneven_length, row_in_order_by_one_thread,
  rows_with_inner_parallel_simd,
};

int main(int argc, char **argv) {
  static double a[CELLS];
  const int sizes[] = {0, 1, 37, 2000, 60001};
  for (size_t number = argc > 1 ? atoi(argv[1]) : 0; number < sizeof cases / sizeof *cases; number++) {
    unsigned long hash = 0;
    for (size_t size = 0; size < sizeof sizes / sizeof *sizes; size++) {
      for (int at = 0; at < CELLS; at++) a[at] = at * 7 % 11;
#pragma omp target data map(tofrom: a)
      hash = hash * 1000003 + (long)cases[number](a, sizes[size]);
      for (int at = 0; at < CELLS; at++) hash = hash * 1000003 + (long)a[at];
    }
    printf("loop%zu %lu\n", number, hash);
    fflush(stdout);
  }
}
