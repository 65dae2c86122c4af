/* A region for each condition of the proof, and its nearest neighbour that meets the condition.
   The comment before each function has words from the verdict that its region must get. */
#include <math.h>
#include <omp.h>
#include <stdlib.h>

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LOOP(...) PRAGMA(omp target teams distribute parallel for __VA_ARGS__) for (int i = 0; i < n; i++)
#define REGION(name) void name(double *a, int n)

#pragma omp declare target
#define APART __attribute__((noipa))
APART double first(const double *values) { return values[0]; }
APART int own_thread(void) { return omp_get_thread_num(); }
APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
APART double with_large_frame(int i) { double w[400] = {i}; return first(w); }
double (*hook)(const double *);
omp_lock_t lock;
#pragma omp end declare target

/* is spread */
REGION(plain) { LOOP() a[i] = pow(a[i], 1.5); }

/* has no `teams` construct */
REGION(no_teams) {
#pragma omp target parallel for
  for (int i = 0; i < n; i++) a[i] = 1;
}

/* has no `distribute` loop */
REGION(no_distribute) {
#pragma omp target teams
#pragma omp parallel for
  for (int i = 0; i < n; i++) a[i] = 1;
}

/* `dist_schedule` with a chunk */
REGION(chunks_of_teams) { LOOP(dist_schedule(static, 8)) a[i] = 1; }

/* is spread */
REGION(chunks_of_threads) { LOOP(schedule(static, 1)) a[i] = 1; }

/* calls `GOMP_loop_ */
REGION(dynamic) { LOOP(schedule(dynamic)) a[i] = 1; }

/* is spread */
REGION(inner_parallel) {
#pragma omp target teams distribute
  for (int j = 0; j < n; j++)
#pragma omp parallel for
    for (int i = 0; i < n; i++) a[j * n + i] = 1;
}

/* more than one `parallel` construct */
REGION(two_inner_parallels) {
#pragma omp target teams distribute
  for (int j = 0; j < n; j++) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) a[j * n + i] = 1;
#pragma omp parallel for
    for (int i = 1; i < n; i++) a[j * n + i] += a[j * n];
  }
}

/* numbers or counts its threads */
REGION(repeated_worksharing) {
#pragma omp target teams distribute
  for (int j = 0; j < n; j++)
#pragma omp parallel
    for (int k = 0; k < n; k++)
#pragma omp for nowait
      for (int i = 0; i < k; i++) a[(j * n + k) * n + i] = 1;
}

/* numbers or counts its teams */
REGION(team_number) { LOOP() a[i] = omp_get_team_num(); }

/* numbers or counts its teams */
REGION(team_count) {
#pragma omp target teams distribute
  for (int i = 0; i < n; i++) a[i] = omp_get_num_teams();
}

/* several `distribute` loops */
REGION(two_loops) {
#pragma omp target teams
  {
#pragma omp distribute
    for (int i = 0; i < n; i++) a[i] += i;
#pragma omp distribute
    for (int i = 0; i < n / 2; i++) a[n + i] += i;
  }
}

/* numbers or counts its threads */
REGION(thread_number) { LOOP() a[omp_get_thread_num()] += i; }

/* numbers or counts its threads */
REGION(thread_count) { LOOP() a[i] = 1.0 / omp_get_num_threads(); }

/* numbers or counts its threads */
REGION(thread_number_in_chunks) { LOOP(schedule(static, 1)) ((int *)a)[i] = omp_get_thread_num(); }

/* calls `own_thread`, which calls `omp_get_thread_num` */
REGION(thread_number_in_callee) { LOOP() a[i] = own_thread(); }

/* calls `omp_get_max_threads` */
REGION(most_threads) { LOOP() a[i] = omp_get_max_threads(); }

/* writes to memory or calls a function before its loop */
REGION(early_store) {
#pragma omp target teams
  {
    a[n] = 1;
#pragma omp distribute parallel for
    for (int i = 0; i < n; i++) a[i] = 1;
  }
}

/* a large copy outside */
REGION(large_firstprivate) {
  double table[100] = {n};
  LOOP(firstprivate(table)) a[i] = table[i % 100]++;
}

/* has a loop or a large copy outside */
REGION(loop_in_each_team) {
#pragma omp target teams
  {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += a[n + i];
#pragma omp distribute parallel for
    for (int i = 0; i < n; i++) a[i] = sum;
  }
}

/* is spread */
REGION(limits) { LOOP(num_teams(4) thread_limit(8) num_threads(n)) a[i] = 1; }

/* is spread */
REGION(fixed_teams_that_count) {
  int teams = 0;
#pragma omp target teams num_teams(4) reduction(+: teams)
  {
#pragma omp distribute parallel for
    for (int i = 0; i < n; i++) a[i] = 1;
    teams++;
  }
  a[n] = teams;
}

/* is spread */
REGION(fixed_teams_with_chunks) { LOOP(num_teams(1) schedule(static, 2)) a[i] = i % 2 ? a[i - 1] : 1; }

/* is spread */
REGION(fixed_teams_with_simd) { LOOP(simd num_teams(4)) a[i] = 1; }

/* has `simd` with `thread_limit` */
REGION(fixed_threads_with_simd) { LOOP(simd num_teams(4) thread_limit(2)) a[i] = 1; }

/* is spread */
REGION(outer_simd) { LOOP(simd reduction(+: a[0:1])) a[0] += a[i + 1]; }

/* has a `simd` loop that */
REGION(inner_simd) {
  LOOP()
#pragma omp simd
  for (int k = 0; k < n; k++) a[i * n + k] = 1;
}

/* has a `simd` loop that */
REGION(simd_in_simd) {
#pragma omp target teams loop
  for (int j = 0; j < n; j++)
#pragma omp loop
    for (int i = 0; i < 50; i++) a[j * 50 + i] += j;
}

/* is spread */
REGION(rows) { LOOP(simd collapse(2)) for (int k = 0; k < n; k++) a[i * n + k] = 1; }

/* could not be cut short */
REGION(rows_with_an_effect) {
#pragma omp target teams
  {
    int teams = __builtin_omp_get_num_teams(), team = __builtin_omp_get_team_num();
    int size = n / teams, rest = n % teams;
    if (team < rest) size++, rest = 0;
    int at = size * team + rest, end = at + size;
    for (int row = 0; row < n; row++) {
      int left = end - at, length = a[row], run = left < length ? left : length;
      a[n + at] += run, at += run;
    }
  }
}

/* calls `GOMP_barrier` */
REGION(barrier) {
#pragma omp target teams distribute
  for (int i = 0; i < n; i++) a[i] = i, __builtin_GOMP_barrier();
}

/* calls `GOMP_critical_start` */
REGION(critical) {
  LOOP()
#pragma omp critical
  a[0] += i;
}

/* calls `omp_set_lock` */
REGION(locks) { LOOP() omp_set_lock(&lock), a[0] += i, omp_unset_lock(&lock); }

/* calls `malloc` */
REGION(heap) { LOOP() a[i] = first(malloc(8)); }

/* calls a function through a pointer */
REGION(indirect) { LOOP() a[i] = hook(a + i); }

/* calls `fibonacci`, which is recursive */
REGION(recursive) { LOOP() a[i] = fibonacci(i); }

/* has inline assembly */
REGION(assembly) { LOOP() { a[i] = 1; __asm__ volatile("ret;"); } }

/* has `membar */
REGION(flush) {
  LOOP() {
    a[i] = 1;
#pragma omp flush
  }
}

/* an array whose size is not known */
REGION(variable_array) { LOOP() { double w[n]; w[0] = i, a[i] = first(w); } }

/* is spread */
REGION(frames_that_fit) { LOOP() a[i] = with_large_frame(i); }

/* bytes of private variables */
REGION(frames_that_add_up) { LOOP() { double w[200] = {i}; a[i] = first(w) + with_large_frame(i); } }

/* is spread */
REGION(atomic_sum) {
  LOOP()
#pragma omp atomic
  a[i % 8] += i;
}

/* captures anything but an integer sum */
REGION(exchange) {
  LOOP() {
    int held;
#pragma omp atomic capture
    { held = ((int *)a)[0]; ((int *)a)[0] = 1; }
    a[1 + i] = held;
  }
}

/* is not a sum */
REGION(read_under_the_lock) {
  LOOP() {
    __builtin_GOMP_atomic_start();
    double difference = a[0] - a[1];
    __builtin_GOMP_atomic_end();
    a[2 + i] = difference;
  }
}

/* is spread */
REGION(logical_reduction) {
  int all = 1;
  LOOP(reduction(&&: all)) all = all && a[i] > 0;
  a[0] = all;
}

/* is spread */
REGION(ticket) {
  LOOP() {
    int ticket;
#pragma omp atomic capture
    ticket = ((int *)a)[0]++;
    a[1 + ticket] = i;
  }
}

/* is not a sum */
REGION(atomic_quotient) {
  LOOP()
#pragma omp atomic
  a[0] /= a[i + 1];
}

/* is spread */
REGION(several_reductions) {
  double sum = 0, largest = 0;
  LOOP(reduction(+: sum) reduction(max: largest)) sum += a[i], largest = fmax(largest, a[i]);
  a[0] = sum + largest;
}

#pragma omp declare reduction(latest: double: omp_out = omp_in ? omp_in : omp_out) initializer(omp_priv = 0)
/* is not a sum */
REGION(own_reduction) {
  double found = 0;
  LOOP(reduction(latest: found)) found = a[i];
  a[0] = found;
}

int main(void) {}
