/* Calls to the CUDA driver, or its double, from a program that is not linked with it. */
#include <dlfcn.h>
#include "case.h"

static inline void *driver_function(const char *name) {
  void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  CHECK(function);
  return function;
}

/* Every argument is passed as one word. The result is the driver's code. */
static inline int call_driver(const char *name, const void *const *words) {
  int (*function)(const void *, const void *, const void *, const void *) = driver_function(name);
  return function(words[0], words[1], words[2], words[3]);
}

#define WORD(value) ((const void *)(long)(value))
#define CU(name, ...) call_driver(#name, (const void *[4]){__VA_ARGS__})

/* What cudaSetDevice(0) does. */
static inline void use_primary_context(void) {
  void *context;
  CHECK(!CU(cuInit, 0) && !CU(cuDevicePrimaryCtxRetain, &context, 0) && !CU(cuCtxSetCurrent, context));
}

enum { NON_BLOCKING = 1, CAPTURE_MODES = 3 };

/* Captures one fill on the stream, and calls `meanwhile` before it ends the capture. */
static inline void capture(void *stream, int mode, int *cell, void (*meanwhile)(void)) {
  void *graph;
  CHECK(!CU(cuStreamBeginCapture_v2, stream, WORD(mode)));
  meanwhile();
  CHECK(!CU(cuMemsetD8Async, cell, 0, WORD(sizeof *cell), stream));
  CHECK(!CU(cuStreamEndCapture, stream, &graph));
}

static inline void pause_briefly(void) { usleep(BRIEF * 1000 / 2); }
