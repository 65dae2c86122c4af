/* OpenACC programs with something for a report to say.  Usage: profile CASE [ARGUMENT]
   A comment in brackets names a line for the tests.  */
#include <dlfcn.h>
#include <openacc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

/* GCC 12 takes a pointer that only a directive reads for an unused one.  */
#pragma GCC diagnostic ignored "-Wunused-variable"
#define APART __attribute__((noipa)) static
enum { N = 1 << 14, STEPS = 40, QUEUES = 4 };
static float table[N], field[N], chunks[QUEUES][N];

/* Uploads the same table on every step, beside a field that does change.  */
APART void wasteful(void) {
#pragma acc enter data create(table, field) /* [enter] */
  for (int step = 0; step < STEPS; step++) {
    field[N - 1] = step;
#pragma acc update device(table) /* [unchanged] */
#pragma acc update device(field) /* [changed] */
#pragma acc parallel loop present(table, field) /* [kernel] */
    for (int i = 0; i < N; i++) field[i] += table[i];
  }
#pragma acc exit data delete(table) copyout(field) /* [exit] */
}

APART void remaps(void) {
  for (int step = 0; step < STEPS; step++) {
#pragma acc parallel loop copy(field) /* [remapped] */
    for (int i = 0; i < N; i++) field[i]++;
  }
}

/* With `together`, every queue has its kernel before the first download.  */
APART void queues(int together) {
#pragma acc data create(chunks)
  for (int step = 0; step < STEPS; step++) {
    for (int q = 0; q < QUEUES; q++) {
      float *chunk = chunks[q];
#pragma acc parallel loop present(chunk[0 : N]) async(q)
      for (int i = 0; i < N; i++) chunk[i] = i;
      if (!together) {
#pragma acc update self(chunk[0 : N]) async(q) /* [serialising] */
      }
    }
    for (int q = 0; together && q < QUEUES; q++) acc_update_self_async(chunks[q], sizeof chunks[q], q);
#pragma acc wait /* [wait] */
  }
}

/* One line maps many arrays that hold the same bytes, each once.  */
APART void many_arrays(void) {
  float *arrays[STEPS];
  for (int i = 0; i < STEPS; i++) acc_copyin(arrays[i] = calloc(N, sizeof(float)), N * sizeof(float));
  for (int i = 0; i < STEPS; i++) acc_delete(arrays[i], N * sizeof(float));
}

APART void region(void) {
#pragma acc data copyout(field) /* [region] */
  {
#pragma acc parallel loop
    for (int i = 0; i < N; i++) field[i] = i;
    usleep(300000);
  }
  puts("done");
}

APART void exchange_halo(void) {
  char *halo = malloc(30000);
#pragma acc enter data create(halo[0 : 30000]) /* [halo] */
}

APART void leaks(void) {
  for (int step = 0; step < 1000; step++) {
    exchange_halo();
    float *work = malloc(1 << 20);
#pragma acc parallel loop create(work[0 : 1 << 18]) /* [innocent] */
    for (int i = 0; i < N; i++) work[i] = i;
    free(work);
  }
}

/* The largest mapping is the furthest from the mistake.  */
APART void mistaken(int overlaps) {
  float *far = calloc(64 * N, sizeof(float)), *near = chunks[0], *wanted = overlaps ? near + N : chunks[3];
#pragma acc enter data copyin(far[0 : 64 * N]) /* [far] */
  if (overlaps) {
#pragma acc enter data create(near[0 : 2 * N]) /* [created] */
#pragma acc enter data copyin(wanted[0 : 2 * N]) /* [overlaps] */
  } else {
#pragma acc enter data copyin(near[0 : 2 * N]) /* [near] */
#pragma acc parallel loop present(wanted[0 : N]) /* [absent] */
    for (int i = 0; i < N; i++) wanted[i] = i;
  }
  puts("survived");
}

APART void library(const char *path, const char *function) {
  void *handle = dlopen(path, RTLD_NOW);
  if (!handle || chdir("/")) exit(2);
  ((void (*)(void))dlsym(handle, function))();
  dlclose(handle);
}

/* Ends by the signal `number`, or with 0 in a kernel of the host device.  */
APART void stopped(int number) {
  wasteful();
  if (number) raise(number);
#pragma acc parallel firstprivate(number) /* [crash] */
  *(volatile int *)(long)number = 1;
  puts("survived");
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  wasteful();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) MPI_Abort(MPI_COMM_WORLD, 3);
  sleep(60);
#endif
  const char *name = argc > 1 ? argv[1] : "";
  if (!strcmp(name, "wasteful")) wasteful();
  else if (!strcmp(name, "remaps")) remaps();
  else if (!strcmp(name, "serialised")) queues(0);
  else if (!strcmp(name, "tidy")) queues(1), many_arrays();
  else if (!strcmp(name, "region")) region();
  else if (!strcmp(name, "leaks")) leaks();
  else if (!strcmp(name, "absent")) mistaken(0);
  else if (!strcmp(name, "overlaps")) mistaken(1);
  else if (!strcmp(name, "library")) library(argv[2], argv[3]);
  else if (!strcmp(name, "stopped")) stopped(atoi(argv[2]));
  else if (!strcmp(name, "fails")) return wasteful(), 1;
  else return 2;
}
