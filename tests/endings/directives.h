/* The same uses of a device in OpenACC and in OpenMP. GCC cannot offload both from one program. */
#ifdef _OPENACC
#include <openacc.h>

#define LIBRARY "./libopenacc.so"

static void increment(int *a, int n) {
#pragma acc parallel loop copy(a[0:n])
  for (int i = 0; i < n; i++) a[i]++;
}

static void increment_and_wait(int *a, int n, int queue) {
#pragma acc parallel loop copy(a[0:n]) async(queue)
  for (int i = 0; i < n; i++) a[i]++;
  if (queue % 2) acc_wait_all();
  else acc_wait(queue);
}

static void map(int *a, int n) { acc_copyin(a, n * sizeof *a); }
static void unmap(int *a, int n) { acc_copyout(a, n * sizeof *a); }
static void allocate_and_free(void) { acc_free(acc_malloc(4096)); }
#else
#include <omp.h>

#define LIBRARY "./libopenmp.so"

static void increment(int *a, int n) {
#pragma omp target map(a[0:n])
  for (int i = 0; i < n; i++) a[i]++;
}

static void increment_and_wait(int *a, int n, int queue) {
  (void)queue;
#pragma omp target nowait map(a[0:n])
  for (int i = 0; i < n; i++) a[i]++;
#pragma omp taskwait
}

static void map(int *a, int n) {
  (void)a;
#pragma omp target enter data map(to: a[0:n])
}

static void unmap(int *a, int n) {
  (void)a;
#pragma omp target exit data map(from: a[0:n])
}

static void allocate_and_free(void) { omp_target_free(omp_target_alloc(4096, 0), 0); }
#endif
