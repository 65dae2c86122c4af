/* Each step allocates a block and forgets it.  */
// check: 3 blocks never freed
#include <openacc.h>

enum { N = 1 << 18 };

int main(void) {
  for (int step = 0; step < 3; step++) {
    int *scratch = acc_malloc(N * sizeof *scratch); // [from]
#pragma acc parallel loop deviceptr(scratch)
    for (int i = 0; i < N; i++) scratch[i] = step;
#ifdef CORRECTED
    acc_free(scratch);
#endif
  }
}
