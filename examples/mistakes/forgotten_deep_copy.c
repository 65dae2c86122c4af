/* A structure is mapped, but not the array that it points to, so the region follows a host address.
   That gives the right answer on the host, and a fault on a GPU.  */
// check@host: unmapped: a region followed the pointer at byte 8
#include <stdlib.h>

struct field {
  int n;
  double *values;
};

int main(void) {
  struct field f = {1024, calloc(1024, sizeof(double))};
#pragma acc enter data copyin(f) // [mapped]
#ifdef CORRECTED
#pragma acc enter data copyin(f.values[0:f.n])
#endif
#pragma acc parallel loop present(f) // [region]
  for (int i = 0; i < f.n; i++) f.values[i] += 1; // [statement]
#ifdef CORRECTED
#pragma acc exit data copyout(f.values[0:f.n])
#endif
#pragma acc exit data delete(f)
  return f.values[0] != 1;
}
