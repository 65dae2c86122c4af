/* An image's first link compiles each object by itself first, and only one process does that.

   flags: -fopenmp
   only: double
   except: layer
   env: CUDA_CACHE_DISABLE=0

   case: only_one_of_several_processes_compiles
   case: nothing_is_compiled_twice_without_a_cache
   case: long_wait_is_explained_on_a_terminal
*/
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/wait.h>
#include "controls.h"

static char folder[] = "/tmp/offmap-cache-XXXXXX", table[64];

static void remove_cache(void) { unlink(table), rmdir(folder); }

static void use_empty_cache(void) {
  CHECK(mkdtemp(folder) && !setenv("CUDA_CACHE_PATH", folder, 1));
  snprintf(table, sizeof table, "%s/offmap-images", folder);
  atexit(remove_cache);
}

/* Runs a region, and returns whether its link made more linkers than the two that load the compiler and
   link the whole image. */
static int compiles_ahead(void) {
#pragma omp target
  slowly(0, 0);
  return DOUBLE(calls)("cuLinkCreate") > 2;
}

static void start_process(int error_file) {
  if (fork() == 0) dup2(error_file, 2), _exit(compiles_ahead());
}

static int status_of_next(void) {
  int status;
  CHECK(wait(&status) > 0 && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void only_one_of_several_processes_compiles(void) {
  int compiled = 0;
  use_empty_cache();
  for (int i = 0; i < 4; i++) start_process(2);
  for (int i = 0; i < 4; i++) compiled += status_of_next();
  CHECK(compiled == 1 && !compiles_ahead());
}

static void nothing_is_compiled_twice_without_a_cache(void) {
  setenv("CUDA_CACHE_PATH", "/dev/null/cache", 1);
  CHECK(!compiles_ahead());
}

/* This process holds every slot, as if it were compiling. */
static void long_wait_is_explained_on_a_terminal(void) {
  char line[256] = "";
  struct flock all = {.l_type = F_WRLCK};
  use_empty_cache();
  int terminal = posix_openpt(O_RDWR | O_NOCTTY), slots = open(table, O_RDWR | O_CREAT, 0600);
  CHECK(!grantpt(terminal) && !unlockpt(terminal) && !fcntl(slots, F_SETLK, &all));
  start_process(open(ptsname(terminal), O_RDWR | O_NOCTTY));
  CHECK(read(terminal, line, sizeof line - 1) > 0 && strstr(line, "waiting for another process to compile"));
  close(slots);
  CHECK(status_of_next() == 1 && !compiles_ahead());
}

CASES(CASE(only_one_of_several_processes_compiles), CASE(nothing_is_compiled_twice_without_a_cache),
      CASE(long_wait_is_explained_on_a_terminal))
