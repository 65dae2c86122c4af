/* Offload code in a shared library that comes and goes. Its image, and on the host device its
   kernels, are unmapped by dlclose, so nothing may run or read them afterwards.

   flags: -fopenacc
   library: kernels.c starter.c

   case: dlclose_waits_for_running_work
   env: OFFMAP_FINI=abandon
   stock: passes
   case: library_is_loaded_again
   stock: passes
   report: launches == 3
   case: teardown_does_not_read_an_unloaded_image
   portable: yes
   report: launches == 2 and drained >= 1
   case: restart_does_not_read_an_unloaded_image
   stock: passes
   case: program_leaves_the_librarys_directory
   stock: passes
   case: library_stays_loaded_with_work_running
   portable: yes
   report: drained >= 1

   case: constructor_offloads_inside_dlopen
   portable: yes
   report: launches == 2 and drained >= 1

   When the device starts before main, the libraries' destructors run ahead of its exit handlers.
   The images are unloaded first, and the driver shuts down before libgomp finalises the device.
   case: constructor_offloads_before_main
   portable: yes
   env: DOUBLE_ALLOW=leak,shutdown
   env@layer: DOUBLE_ALLOW=leak,shutdown,free,callback,context
   report: launches == 3 and drained >= 1 and abandoned == 0
   case: endless_work_after_such_a_start
   env: DOUBLE_ALLOW=leak,shutdown OFFMAP_FINI_TIMEOUT=500ms
   env@layer: DOUBLE_ALLOW=leak,shutdown,free,callback,context
   stderr: offmap: abandoned.*queue A.*
   report: abandoned >= 1
   exits-within: 2.5

   case: another_thread_links_a_library_at_exit
   only: double
   env: DOUBLE_LINK_US=300000

   Here the constructor starts the device and launches nothing.
   case: acc_constructor
   env: DOUBLE_ALLOW=leak,shutdown OFFMAP_FINI_TIMEOUT=300ms
   env@layer: DOUBLE_ALLOW=leak,shutdown,free,callback,context
   stderr: offmap: abandoned.*queue A.*
   report: launches == 1 and abandoned >= 1
   exits-within: 2.5
*/
#include <dlfcn.h>
#include "case.h"

static const char path[] = "./libkernels.so", starter[] = "./libstarter.so";

static void *store_from_library(int *cell, int value, int ms) {
  void *library = dlopen(path, RTLD_NOW);
  CHECK(library);
  void (*store)(int *, int, int) = dlsym(library, "library_store_later");
  store(cell, value, ms);
  return library;
}

static void unload(void *library) {
  CHECK(dlclose(library) == 0);
  CHECK(!dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

static void dlclose_waits_for_running_work(void) {
  int *cell = device_int();
  unload(store_from_library(cell, 7, SHORT));
  CHECK(acc_async_test(1));
  CHECK(fetch(cell) == 7);
}

static void library_is_loaded_again(void) {
  int *cell = device_int();
  for (int round = 0; round < 3; round++) {
    unload(store_from_library(cell, round, BRIEF));
    CHECK(fetch(cell) == round);
  }
}

static void teardown_does_not_read_an_unloaded_image(void) {
  int *cell = device_int();
  unload(store_from_library(cell, 1, 0));
  store_later(cell, 2, SHORT, 2);
}

static void restart_does_not_read_an_unloaded_image(void) {
  unload(store_from_library(device_int(), 1, 0));
  acc_shutdown(acc_device_nvidia);
  acc_init(acc_device_nvidia);
  int *cell = device_int();
  store_later(cell, 2, 0, 1);
  CHECK(fetch(cell) == 2);
}

static void *open_library(void *unused) {
  CHECK(dlopen(path, RTLD_NOW));
  return unused;
}

static void another_thread_links_a_library_at_exit(void) {
  store_later(device_int(), 1, 0, acc_async_sync);
  start_thread(open_library, 0);
  usleep(3 * BRIEF * 1000);
}

static void library_stays_loaded_with_work_running(void) {
  store_from_library(device_int(), 1, SHORT);
}

static void program_leaves_the_librarys_directory(void) {
  void *library = dlopen(path, RTLD_NOW);
  CHECK(library && chdir("/") == 0);
  void (*store)(int *, int, int) = dlsym(library, "library_store_later");
  int *cell = device_int();
  store(cell, 4, 0);
  CHECK(fetch(cell) == 4);
}

static void set_work(const char *name, int ms) {
  char text[16];
  snprintf(text, sizeof text, "%d", ms);
  setenv(name, text, 1);
}

static void constructor_offloads_inside_dlopen(void) {
  set_work("CONSTRUCTOR_MS", SHORT);
  CHECK(dlopen(starter, RTLD_NOW));
}

/* Starts again with the library loaded as if the program were linked with it. */
static void preload(int ms) {
  set_work("MAIN_MS", ms);
  setenv("LD_PRELOAD", starter, 1);
  CHECK(execl("./libraries", "libraries", "leave_work", NULL) == 0);
}

/* A GPU's driver loads this program's image only once the constructor's work has ended. */
static void leave_work(void) { store_later(device_int(), 9, atoi(getenv("MAIN_MS")), 1); }
static void acc_constructor(void) { preload(VERY_LONG); }

static void constructor_offloads_before_main(void) {
  set_work("CONSTRUCTOR_MS", 0);
  preload(SHORT);
}

static void endless_work_after_such_a_start(void) {
  set_work("CONSTRUCTOR_MS", 0);
  preload(VERY_LONG);
}

CASES(CASE(dlclose_waits_for_running_work), CASE(library_is_loaded_again),
      CASE(teardown_does_not_read_an_unloaded_image), CASE(restart_does_not_read_an_unloaded_image),
      CASE(library_stays_loaded_with_work_running), CASE(constructor_offloads_inside_dlopen),
      CASE(program_leaves_the_librarys_directory), CASE(acc_constructor),
      CASE(another_thread_links_a_library_at_exit),
      CASE(leave_work), CASE(constructor_offloads_before_main), CASE(endless_work_after_such_a_start))
