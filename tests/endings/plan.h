/* What one run does. All of it follows from the seed, except how its threads interleave. */
#include <stdint.h>

#define BUFFERED_LINE "this line was buffered"
#define HANDLER_LINE "the last handler ran"

/* A run writes one byte to DEVICE_FD once a device with memory of its own has run a region. */
enum { MOST_THREADS = 3, WRONG_RESULT = 99, DEVICE_FD = 20 };

enum ending { EXIT, HANDLED_SIGNAL, FATAL_SIGNAL, FORK, DLCLOSE, PTHREAD_EXIT, ENDINGS };
enum use { REGION, QUEUED_REGION, DATA, ALLOCATION, REST, USES };

struct plan {
  uint64_t seed;
  enum ending ending;
  /* The threads that use the device. Thread 0 is the main one. */
  int threads;
  /* The thread that ends the process. If this is `threads`, it is one that never uses the device. */
  int ender;
  /* The thread that gets a handled signal. */
  int target;
  /* The delay counts from the first region's end if `after_start` is set, and else from start-up. */
  int after_start, delay_us;
  int status, reports;
  /* A handler that the main thread registers after its first region uses the device again. */
  int checkpoints;
};

/* The next number of a linear congruential sequence, scaled to lie below `limit`. */
static inline int below(uint64_t *state, int limit) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  uint64_t mixed = (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9u;
  return (mixed >> 33) % limit;
}

int run_program(struct plan plan);
