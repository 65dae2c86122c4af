/* OpenMP regions in a shared library that comes and goes: the twins of libraries.c.

   flags: -fopenmp
   library: omp_kernels.c omp_starter.c
   portable: yes

   case: teardown_does_not_read_an_unloaded_image
   report: launches == 2
   case: library_stays_loaded_with_work_running
   case: constructor_offloads_inside_dlopen
   case: constructor_offloads_before_main
   env: DOUBLE_ALLOW=leak,shutdown
   env@layer: DOUBLE_ALLOW=leak,shutdown,free,callback,context
*/
#include <dlfcn.h>
#include "case.h"

static const char path[] = "./libomp_kernels.so", starter[] = "./libomp_starter.so";

static void *store_from_library(int ms) {
  void *library = dlopen(path, RTLD_NOW);
  CHECK(library);
  void (*store)(int *, int, int) = dlsym(library, "library_store_later");
  store(device_int(), 1, ms);
  return library;
}

static void leave_work(void) { store_later(device_int(), 2, SHORT); }

static void teardown_does_not_read_an_unloaded_image(void) {
  void *library = store_from_library(0);
  wait_for_tasks();
  CHECK(dlclose(library) == 0);
  leave_work();
}

static void library_stays_loaded_with_work_running(void) { store_from_library(SHORT); }

static void constructor_offloads_inside_dlopen(void) { CHECK(dlopen(starter, RTLD_NOW)); }

/* Starts again with the library loaded as if the program were linked with it. */
static void constructor_offloads_before_main(void) {
  setenv("LD_PRELOAD", starter, 1);
  CHECK(execl("./omp_libraries", "omp_libraries", "leave_work", NULL) == 0);
}

CASES(CASE(teardown_does_not_read_an_unloaded_image), CASE(library_stays_loaded_with_work_running),
      CASE(constructor_offloads_inside_dlopen), CASE(leave_work),
      CASE(constructor_offloads_before_main))
