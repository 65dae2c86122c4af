/* An OpenMP region is started with nowait, and nothing waits for it. GCC's NVIDIA plugin forgives
   this, because it ignores nowait.  */
// check: OpenMP queue A was never waited for
#include <unistd.h>

enum { N = 1024 };

int main(void) {
  static int a[N];
#pragma omp target teams distribute parallel for map(a) nowait // [at]
  for (int i = 0; i < N; i++) a[i] += i;
#ifdef CORRECTED
#pragma omp taskwait
#endif
  usleep(200000);
}
