/* The sums and barriers that offmap tunes keep their meaning.  Builds with -fopenacc or -fopenmp. */
#include "expect.h"

#ifdef _OPENACC
#define PRAGMA(acc, omp) _Pragma(#acc)
#else
#include <omp.h>
#define PRAGMA(acc, omp) _Pragma(#omp)
#endif

enum { N = 1 << 16, BINS = 8 };

#define SUM_OF(type, value) \
  ({ \
    type sum = 0; \
    PRAGMA(acc parallel loop reduction(+: sum), omp target teams distribute parallel for simd reduction(+: sum)) \
    for (int i = 0; i < N; i++) sum += (value); \
    sum; \
  })

static void reductions(void) {
  EXPECT(SUM_OF(double, i) == N * (N - 1.0) / 2, "doubles");
  EXPECT(SUM_OF(float, i % 4 - 1) == N / 2, "floats");
  EXPECT(SUM_OF(long, -(long)i * N) == -(N * (N - 1L) / 2 * N), "longs");
  EXPECT(SUM_OF(int, i % 2) == N / 2, "ints");
}

static void subnormal_sums_are_not_flushed(void) {
  EXPECT(SUM_OF(float, 0x1p-149f) == N * 0x1p-149f, "floats");
  EXPECT(SUM_OF(double, 0x1p-1074) == N * 0x1p-1074, "doubles");
}

#define UPDATE PRAGMA(acc atomic update, omp atomic update)

static void atomic_updates(void) {
  double up[BINS] = {0}, flipped = 0;
  float down[BINS] = {0};
  PRAGMA(acc parallel loop num_gangs(16) vector_length(128) copy(up, down, flipped),
         omp target teams distribute parallel for num_teams(16) map(up, down, flipped))
  for (int i = 0; i < N / 16 + 1; i++) {
    UPDATE up[i % BINS] += i % BINS;
    UPDATE down[i % BINS] -= 2;
    UPDATE flipped = 3 - flipped;
  }
  for (int bin = 1; bin < BINS; bin++)
    EXPECT(up[bin] == bin * N / 16 / BINS && down[bin] == -2 * N / 16 / BINS, "bin %d", bin);
  EXPECT(flipped == 3, "%g", flipped);
}

static void captures_see_every_value_once(void) {
  enum { TICKETS = 2048 };
  int drawn[TICKETS] = {0};
  double next = 0;
  PRAGMA(acc parallel loop num_gangs(16) copy(drawn, next), omp target teams distribute parallel for num_teams(16) map(drawn, next))
  for (int i = 0; i < TICKETS; i++) {
    double mine;
    PRAGMA(acc atomic capture, omp atomic capture)
    mine = next++;
    drawn[(int)mine] = 1;
  }
  for (int i = 0; i < TICKETS; i++) EXPECT(drawn[i], "nobody drew %d", i);
}

static double total;
PRAGMA(acc declare create(total), omp declare target(total))

static void the_last_to_count_itself_sees_the_whole_sum(void) {
  enum { TERMS = 4096 };
  for (int round = 1; round <= 20; round++) {
    int count = 0;
    double seen = 0;
    PRAGMA(acc parallel loop gang copy(count, seen) present(total), omp target teams distribute map(count, seen))
    for (int i = 0; i < TERMS; i++) {
      int place;
      UPDATE total += 1;
      PRAGMA(acc atomic capture, omp atomic capture)
      place = ++count;
      if (place == TERMS) {
        PRAGMA(acc atomic capture, omp atomic capture)
        { seen = total; total = 0; }
      }
    }
    EXPECT(seen == TERMS, "round %d saw %g", round, seen);
  }
}

#ifdef _OPENACC
#pragma acc routine seq
static __attribute__((noipa)) void add_at(double *sum, double term) { UPDATE *sum += term; }

/* A gang's variable is in shared memory, and the array in global memory. */
static void one_addition_serves_both_kinds_of_memory(void) {
  double gangs[BINS] = {0}, all = 0;
#pragma acc parallel loop gang num_workers(8) copy(gangs, all)
  for (int gang = 0; gang < BINS; gang++) {
    double own = 0;
#pragma acc loop worker
    for (int i = 0; i < 64; i++) add_at(&own, gang), add_at(&all, 1);
    gangs[gang] = own;
  }
  for (int gang = 0; gang < BINS; gang++) EXPECT(gangs[gang] == 64 * gang, "gang %d has %g", gang, gangs[gang]);
  EXPECT(all == 64 * BINS, "%g", all);
}

MAIN(CASE(reductions), CASE(subnormal_sums_are_not_flushed), CASE(atomic_updates), CASE(captures_see_every_value_once),
     CASE(the_last_to_count_itself_sees_the_whole_sum), CASE(one_addition_serves_both_kinds_of_memory))
#else
enum { TEAMS = 256, THREADS = 8, ROUNDS = 100 };

static void barriers_order_a_team_and_finish_its_tasks(void) {
  static int cells[TEAMS][THREADS];
  int wrong = 0;
#pragma omp target teams num_teams(TEAMS) map(cells) reduction(+: wrong)
#pragma omp parallel num_threads(THREADS) reduction(+: wrong)
  {
    int *team = cells[omp_get_team_num()], me = omp_get_thread_num(), threads = omp_get_num_threads();
    for (int round = 1; round <= ROUNDS; round++) {
#pragma omp task if(round % 25 == 0)
      team[me] = round;
#pragma omp barrier
      wrong += team[(me + round) % threads] != round;
#pragma omp barrier
    }
  }
  EXPECT(wrong == 0, "%d stale reads", wrong);
}

/* Each team publishes its cells with a barrier and a relaxed count, and the last reads them all. */
static void a_barrier_is_a_flush_for_other_teams(void) {
  static int cells[TEAMS * THREADS];
#pragma omp target data map(cells)
  for (int round = 1; round <= ROUNDS; round++) {
    int finished = 0, fresh = 0, written = 0;
#pragma omp target teams num_teams(TEAMS) map(finished, fresh, written)
    {
      int place;
#pragma omp parallel num_threads(THREADS)
      {
        int me = omp_get_thread_num(), threads = omp_get_num_threads(), stale = 0;
        /* This puts the old values in the cache. */
        for (int i = me * 32; i < TEAMS * THREADS; i += threads * 32) stale |= ((volatile int *)cells)[i] < 0;
        cells[omp_get_team_num() * THREADS + me] = round + stale;
#pragma omp atomic
        written++;
#pragma omp barrier
#pragma omp master
#pragma omp atomic capture
        place = ++finished;
#pragma omp barrier
        if (place == omp_get_num_teams() && me == threads - 1)
          for (int i = 0; i < TEAMS * THREADS; i++) fresh += cells[i] == round;
      }
    }
    EXPECT(fresh == written && written > THREADS, "the last team saw %d of %d cells", fresh, written);
  }
}

MAIN(CASE(reductions), CASE(subnormal_sums_are_not_flushed), CASE(atomic_updates), CASE(captures_see_every_value_once),
     CASE(the_last_to_count_itself_sees_the_whole_sum),
     CASE(barriers_order_a_team_and_finish_its_tasks), CASE(a_barrier_is_a_flush_for_other_teams))
#endif
