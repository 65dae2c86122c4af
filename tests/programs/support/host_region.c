/* A `target nowait` region with no device code. This is the call that GCC makes for one; written as
   a directive, it would get an image from the compiler that builds the tests. */
#include <stddef.h>

void GOMP_target_ext(int, void (*)(void *), size_t, void **, size_t *, unsigned short *, unsigned, void **, void **);
void GOMP_taskwait(void);

static int runs;

static void region(void *arguments) { (void)arguments, runs++; }

int run_host_region(void) {
  enum { DEFAULT_DEVICE = -1, NOWAIT = 1 };
  void *no_options[] = {NULL};
  GOMP_target_ext(DEFAULT_DEVICE, region, 0, NULL, NULL, NULL, NOWAIT, NULL, no_options);
  GOMP_taskwait();
  return runs;
}
