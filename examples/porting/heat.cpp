// Heat spreads along a rod from one end. This first port is correct but slow; docs/porting.md improves it.
#include <cmath>
#include <cstdio>
#include <vector>

static void relax(double *next, const double *now, int n) {
#pragma omp target teams distribute parallel for map(to: now[0:n]) map(next[0:n])
  for (int i = 1; i < n - 1; i++) next[i] = (now[i - 1] + now[i] + now[i + 1]) / 3;
}

int main() {
  const int n = 1 << 16;
  std::vector<double> first(n), second(n);
  double *u = first.data(), *v = second.data();
  u[0] = v[0] = 100;
  for (int step = 0; step < 20; step++) {
    relax(v, u, n);
    relax(u, v, n);
  }
  std::printf("%.2f degrees\n", u[5]);
  return std::fabs(u[5] - 33.60) > 0.01;
}
