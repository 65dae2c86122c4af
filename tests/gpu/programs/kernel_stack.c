/* Uses much stack inside an OpenMP kernel, and checks the result and an array that lies beside it.
   Usage: kernel_stack frame | recursion DEPTH | alloca KIB */
#include <stdio.h>
#include <stdlib.h>

enum { LOCAL = 32768, FIELD = 131072, THREADS = 4096 };

#pragma omp declare target
static inline long fill_and_sum(volatile long *local, long count, long value) {
  long sum = 0;
  for (long i = 0; i < count; i += 16) local[i] = value;
  for (long i = 0; i < count; i += 16) sum += local[i] - value;
  return sum + value;
}

#ifdef LARGE_FRAME
/* 256 KiB, twice GCC's stack. */
__attribute__((noipa)) static long work(int how, long size, long value) {
  volatile long local[LOCAL];
  (void)how, (void)size;
  return fill_and_sum(local, LOCAL, value);
}
#else
/* 16 KiB for each level. The GPU's own stack, which holds the return addresses, allows few levels. */
__attribute__((noipa)) static long recurse(long depth, long value) {
  volatile long local[2048];
  fill_and_sum(local, 2048, value);
  return depth ? recurse(depth - 1, value) + local[0] - value : value;
}

__attribute__((noipa)) static long work(int how, long size, long value) {
  if (how == 'r') return recurse(size, value);
  volatile long local[size * 128];
  return fill_and_sum(local, size * 128, value);
}
#endif
#pragma omp end declare target

int main(int argc, char **argv) {
  int how = argc > 1 ? argv[1][0] : 'f';
  long size = argc > 2 ? atol(argv[2]) : 0, *field = calloc(FIELD, sizeof *field), one = 0, wrong = 0;
#pragma omp target enter data map(to : field[0 : FIELD])
#pragma omp target map(from : one)
  one = work(how, size, 7);
#pragma omp target teams distribute parallel for reduction(+ : wrong)
  for (long i = 0; i < THREADS; i++) wrong += work(how, size, i) != i;
#pragma omp target exit data map(from : field[0 : FIELD])
  for (int i = 0; i < FIELD; i++) wrong += field[i] != 0;
  printf("%ld wrong\n", wrong += one != 7);
  return wrong ? 3 : 0;
}
