/* A shared library whose constructor offloads, and leaves CONSTRUCTOR_MS of work running. The
   kernels are another library's, because a library's own image is registered after its
   constructors have run. Without CONSTRUCTOR_MS, it only starts the device. */
#include <dlfcn.h>
#include <openacc.h>
#include <stdlib.h>

static __attribute__((constructor)) void construct(void) {
  if (!getenv("CONSTRUCTOR_MS")) return acc_free(acc_malloc(8));
  void (*store)(int *, int, int) = dlsym(dlopen("./libkernels.so", RTLD_NOW), "library_store_later");
  int *cell = acc_malloc(sizeof *cell);
  store(cell, 7, 0);
  acc_wait(1);
  store(cell, 8, atoi(getenv("CONSTRUCTOR_MS")));
}
