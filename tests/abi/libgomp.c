/* A stand-in for libgomp.so.1: the functions that a plugin looks up, and every release's marker.
   The version script that `run` writes decides which markers are exported.  */
#include "libgomp.h"

#include <stdatomic.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static char last_error[1024];
static atomic_int completions;
static void (*serve_request)(const uint64_t[5], int);

int fake_release(void) { return RELEASE; }
const char *fake_last_error(void) { return last_error; }
int fake_completions(void) { return completions; }
void fake_on_reverse_offload(void (*serve)(const uint64_t[5], int)) { serve_request = serve; }

void *acc_deviceptr(void *) { return NULL; }
int omp_get_num_threads(void) { return 1; }
int omp_get_proc_bind(void) { return 0; }
int omp_target_is_present(const void *, int) { return 0; }

/* The plugin only takes the addresses of these. */
void acc_malloc(void) {}
void omp_target_alloc(void) {}
void GOACC_declare(void) {}
void GOMP_target_data_ext(void) {}
void GOMP_target_enter_exit_data(void) {}

void GOMP_teams4(void) {}
void GOMP_target_map_indirect_ptr(void) {}
void GOMP_interop(void) {}
void omp_target_memset(void) {}
void omp_get_supported_teams_dim(void) {}
void omp_of_the_future(void) {}

void GOMP_PLUGIN_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
}

void GOMP_PLUGIN_debug(int, const char *, ...) {}
void GOMP_PLUGIN_goacc_profiling_dispatch(void *, void *, void *) {}
void GOMP_PLUGIN_target_task_completion(void *) { completions++; }
void *GOMP_PLUGIN_goacc_thread(void) { return NULL; }
int GOMP_PLUGIN_acc_default_dim(unsigned) { return 0; }

void *fake_thread_data;
void *GOMP_PLUGIN_acc_thread(void) { return fake_thread_data; }

void GOMP_target_ext(int, void (*region)(void *), size_t, void *variables) { region(variables); }

/* Release 13 ends this with two copy functions, and later ones with a queue.  */
void GOMP_PLUGIN_target_rev(uint64_t function, uint64_t count, uint64_t addresses, uint64_t sizes,
                            uint64_t kinds, int device, void *first, void *second) {
  if (first || (RELEASE == 13 && second)) abort();
  serve_request((uint64_t[]){function, count, addresses, sizes, kinds}, device);
}
