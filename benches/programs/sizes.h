/* The two sizes of the example applications.  With no argument, a program measures its small
   size.  With a number of bytes, it runs once on about that much device memory. */
#include <sys/mman.h>
#include "measure.h"

static inline long bytes_argument(int argc, char **argv) {
  if (argc < 2) return 0;
  char *end;
  long bytes = strtol(argv[1], &end, 10);
  if (*end || bytes < 1 << 20) {
    fprintf(stderr, "usage: %s [BYTES], with BYTES at least %d\n", argv[0], 1 << 20);
    exit(2);
  }
  return bytes;
}

/* Host addresses for an array that only the device touches.  It may exceed the host's memory. */
static inline double *reserve(long n) {
  void *p = mmap(NULL, n * sizeof(double), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (p == MAP_FAILED) perror("mmap"), exit(2);
  return (double *)p;
}

static inline void unreserve(double *p, long n) { munmap(p, n * sizeof *p); }
