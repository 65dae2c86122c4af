/* What the C and C++ cases share. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "mark_exit.h"

/* The runner defines CASE_OPENMP for an OpenMP case, since a compiler may have both models on. */
#if defined _OPENACC && !defined CASE_OPENMP
#define CASE_OPENACC
#include <openacc.h>
#else
#include <omp.h>
#endif

/* Milliseconds of device work. A program reaches its end well within SHORT. */
enum { BRIEF = 40, SHORT = 300, VERY_LONG = 40000 };

/* Bytes that a pool wants back soon. */
enum { LARGE = 128 << 20 };

/* Reports a wrong result. It does not run the exit handlers, since it may be called from one. */
#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #condition);   \
      _exit(99);                                                               \
    }                                                                          \
  } while (0)

/* A compiler that is not known here computes on the host too. */
#if defined __clang__ && (defined __NVPTX__ || defined __AMDGCN__)
#define IS_HOST_CODE 0
#define device_abort __builtin_trap
#else
#define device_abort abort
#if defined __clang__
#define IS_HOST_CODE 1
#elif defined __GNUC__ && !defined __NVCOMPILER
#define IS_HOST_CODE __builtin_acc_on_device(2 /* acc_device_host */)
#else
#define IS_HOST_CODE 0
#endif
#endif

/* Fewer rounds spare a GPU that many cases share. */
#ifndef ROUNDS_PER_MS
#define ROUNDS_PER_MS 160000
#endif

/* Takes about `ms` milliseconds and returns `value`. A GPU computes; a host version sleeps. */
#ifdef CASE_OPENACC
#pragma acc routine seq
#endif
static inline int slowly(int value, int ms) {
  if (IS_HOST_CODE) {
    if (ms) usleep(ms * 1000);
    return value;
  }
  unsigned x = 1;
  for (long i = 0; i < (long)ms * ROUNDS_PER_MS; i++) x = (x ^ x >> 7) * 1664525u + 1013904223u;
  /* Never true for the times that the cases use, but the compiler must run the loop to know. */
  return value + (x == 0);
}
#ifndef CASE_OPENACC
#pragma omp declare target(slowly)
#endif

#ifdef CASE_OPENACC
static inline int *device_int(void) {
  int *cell = (int *)acc_malloc(sizeof *cell);
  CHECK(cell);
  return cell;
}

static inline int fetch(int *cell) {
  int value = -1;
  acc_memcpy_from_device(&value, cell, sizeof value);
  return value;
}

/* Queues a kernel that stores `value` in device memory after `ms` milliseconds. */
static inline void store_later(int *cell, int value, int ms, int queue) {
#pragma acc parallel num_gangs(1) deviceptr(cell) async(queue)
  *cell = slowly(value, ms);
}

/* The same with a copy back to host memory. */
static inline void download_later(int *host, int value, int ms, int queue) {
#pragma acc parallel num_gangs(1) copyout(host[0:1]) async(queue)
  *host = slowly(value, ms);
}
#else
static inline int *device_int(void) {
  int *cell = (int *)omp_target_alloc(sizeof *cell, omp_get_default_device());
  CHECK(cell);
  return cell;
}

static inline int fetch(int *cell) {
  int value = -1;
#pragma omp target is_device_ptr(cell) map(from : value)
  value = *cell;
  return value;
}

/* Starts a region that stores `value` in device memory after `ms` milliseconds. */
static inline void store_later(int *cell, int value, int ms) {
#pragma omp target is_device_ptr(cell) nowait
  *cell = slowly(value, ms);
}

/* The same with a copy back to host memory. */
static inline void download_later(int *host, int value, int ms) {
#pragma omp target map(from : host[0:1]) nowait
  *host = slowly(value, ms);
}

static inline void wait_for_tasks(void) {
#pragma omp taskwait
}
#endif

static inline pthread_t start_thread(void *(*body)(void *), long argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, (void *)argument) == 0);
  return thread;
}

struct test_case {
  const char *name;
  void (*run)(void);
};

/* The status that `main` returns. */
static int exit_status __attribute__((unused));

#define CASE(name) {#name, name}

/* Defines `main`, which runs the case named by its argument. */
#define CASES(...)                                                             \
  int main(int argc, char **argv) {                                            \
    static const struct test_case cases[] = {__VA_ARGS__};                     \
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)                  \
      if (argc == 2 && !strcmp(argv[1], cases[i].name)) {                      \
        cases[i].run();                                                        \
        mark_exit();                                                           \
        return exit_status;                                                    \
      }                                                                        \
    fputs("no such case\n", stderr);                                           \
    return 98;                                                                 \
  }
