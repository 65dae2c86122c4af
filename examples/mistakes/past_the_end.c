/* A loop runs one element too far. The write lands in padding or in a neighbour, so the answer is
   usually right.  */
// check: overrun: a region wrote up to [34] bytes past the end
#include <stdlib.h>

#ifdef CORRECTED
enum { TOO_MANY = 0 };
#else
enum { TOO_MANY = 1 };
#endif

int main(void) {
  const int n = 1000;
  float *a = calloc(n + 1, sizeof *a);
#pragma acc enter data copyin(a[0:n]) // [mapped]
#pragma acc parallel loop present(a[0:n]) // [region]
  for (int i = 0; i < n + TOO_MANY; i++) a[i] += 1;
#pragma acc exit data copyout(a[0:n])
  return a[n - 1] != 1;
}
