/* A shared library whose constructor offloads, and leaves a region running. The regions are another
   library's, because GCC registers a library's own image after its constructors have run. */
#include <dlfcn.h>
#include "case.h"

static __attribute__((constructor)) void construct(void) {
  void *library = dlopen("./libomp_kernels.so", RTLD_NOW);
  CHECK(library);
  void (*store)(int *, int) = dlsym(library, "library_store");
  void (*start)(int *, int, int) = dlsym(library, "library_store_later");
  int *cell = device_int();
  store(cell, 7);
  start(cell, 8, SHORT);
}
