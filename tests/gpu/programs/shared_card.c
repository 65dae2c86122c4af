/* Processes that share one GPU, each with a context of its own. */
#include <openacc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include "expect.h"

static pthread_barrier_t *barrier;

static size_t property(acc_device_property_t which) { return acc_get_property(0, acc_device_nvidia, which); }

/* Allocates a share of the card in pieces, has a kernel write to each, and frees them. */
static void use(double share, int pieces) {
  size_t bytes = property(acc_property_memory) * share / pieces;
  char *blocks[pieces];
  for (int i = 0; i < pieces; i++) {
    char *block = blocks[i] = acc_malloc(bytes);
    EXPECT(block, "piece %d of %.0f%% of the card was refused", i, 100 * share);
#pragma acc parallel num_gangs(1) deviceptr(block)
    block[0] = block[bytes - 1] = 1;
  }
  for (int i = 0; i < pieces; i++) acc_free(blocks[i]);
}

/* Runs `body` in `count` processes. If one fails, the alarm ends those that wait for it. */
static void run_ranks(int count, void (*body)(int rank)) {
  barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  EXPECT(barrier != MAP_FAILED && !pthread_barrier_init(barrier, &shared, count), "no barrier");
  fflush(stdout);
  for (int rank = 0; rank < count; rank++)
    if (!fork()) {
      alarm(25);
      acc_init(acc_device_nvidia);
      pthread_barrier_wait(barrier);
      body(rank);
      pthread_barrier_wait(barrier);
      exit(0);
    }
  for (int status; count--;) EXPECT(wait(&status) > 0 && status == 0, "a rank ended with status %#x", status);
}

static void idle_rank(int rank) {
  size_t before = property(acc_property_free_memory), card = property(acc_property_memory);
  pthread_barrier_wait(barrier);
  for (int round = 0; round < 2; round++) {
    if (rank) use(1. / 9, 1);
    pthread_barrier_wait(barrier);
    if (!rank && round == 0) use(0.72, 1);
    if (!rank && round == 1) {
      usleep(1500000);
      size_t after = property(acc_property_free_memory);
      EXPECT(after + card / 100 > before, "%zu bytes are free beside idle ranks, %zu before", after, before);
    }
    pthread_barrier_wait(barrier);
  }
}

static void turn_taking_rank(int rank) {
  for (int turn = 0; turn < 8; turn++) {
    if (turn == rank) use(0.7, rank % 2 ? 1 : 50);
    pthread_barrier_wait(barrier);
  }
}

static void idle_ranks_leave_the_card_free(void) { run_ranks(4, idle_rank); }
static void eight_ranks_take_turns(void) { run_ranks(8, turn_taking_rank); }

MAIN(CASE(idle_ranks_leave_the_card_free), CASE(eight_ranks_take_turns))
