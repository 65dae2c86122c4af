// Two nowait regions use one array, and no dependence orders them. GCC's NVIDIA plugin forgives
// this, because it ignores nowait.
// check: race: a nowait region (reads|writes) .* which a nowait region writes
#include <vector>

#ifdef CORRECTED
#define IN_ORDER depend(inout : cells)
#else
#define IN_ORDER
#endif

int main() {
  const int n = 1024;
  std::vector<double> storage(n);
  double *cells = storage.data();
#pragma omp target data map(cells[0:n])
  {
#pragma omp target teams distribute parallel for nowait IN_ORDER // [writes]
    for (int i = 0; i < n; i++) cells[i] = 1;
#pragma omp target teams distribute parallel for nowait IN_ORDER // [writes]
    for (int i = 0; i < n; i++) cells[i] *= 2;
#pragma omp taskwait
  }
}
