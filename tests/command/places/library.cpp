// OpenMP in a shared library.  A comment in brackets names a line for the tests.
#include <vector>

namespace model {
template <typename T> void relax(T *values, int count) {
#pragma omp target teams distribute parallel for /* [relax] */ \
    map(tofrom : values[0 : count])
  for (int i = 0; i < count; i++) values[i] += 1;
}
} // namespace model

extern "C" void regions() {
  std::vector<double> a(1 << 13), b(1 << 14);
  model::relax(a.data(), a.size());
  double *later = b.data();
#pragma omp target nowait map(tofrom : later[0 : 1 << 14]) /* [nowait] */
  {
    later[0] = 1;
  }
#pragma omp taskwait
}

extern "C" void overlaps() {
  double *values = new double[1 << 14]();
#pragma omp target enter data map(to : values[0 : 1 << 13]) /* [half] */
  model::relax(values, 1 << 14);
}
