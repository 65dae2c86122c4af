/* Queue 2 reads what queue 1 writes, and nothing orders them. Queue 1 usually wins the race.  */
// check: race: a region reads .* which a region on another queue writes
#include <stdio.h>
#include <unistd.h>

enum { N = 1024 };

int main(void) {
  static int a[N], b[N];
#pragma acc data copyin(a) copyout(b) // [mapped]
  {
#pragma acc parallel loop async(1) // [writes]
    for (int i = 0; i < N; i++) a[i] = 7;
    usleep(100000);
#ifdef CORRECTED
#pragma acc wait(1) async(2)
#endif
#pragma acc parallel loop async(2) // [reads]
    for (int i = 0; i < N; i++) b[i] = a[i];
#pragma acc wait(2)
#pragma acc wait(1)
  }
  if (b[0] != 7) return printf("wrong answer: %d\n", b[0]), 1;
}
