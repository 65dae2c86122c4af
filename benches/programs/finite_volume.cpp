/* The Euler equations on a periodic square, by a finite-volume scheme in OpenMP: limited slopes,
   Rusanov's flux, and a time step from the fastest wave.
   Usage: finite_volume [BYTES]  */
#include <algorithm>
#include <cmath>
#include <omp.h>
#include "sizes.h"

enum { DENSITY, MOMENTUM_X, MOMENTUM_Y, ENERGY, VARIABLES };
/* The flow repeats after this many cells, so the host can find the answer on one tile. */
constexpr int PERIOD = 64;

#pragma omp declare target
constexpr int HALO = 2;
constexpr double GAMMA = 1.4, COURANT = 0.3;

static inline long cell(int n, int variable, int j, int i) {
  return ((long)variable * (n + 2 * HALO) + j + HALO) * (n + 2 * HALO) + i + HALO;
}

static inline double pressure(const double *u) {
  return (GAMMA - 1) * (u[ENERGY] - (u[MOMENTUM_X] * u[MOMENTUM_X] + u[MOMENTUM_Y] * u[MOMENTUM_Y]) / (2 * u[DENSITY]));
}

static inline double minmod(double a, double b) { return std::fmax(0, std::fmin(a, b)) + std::fmin(0, std::fmax(a, b)); }

/* The flux of a state along one axis.  Returns the speed of its fastest wave. */
double physical_flux(const double *u, int momentum, double *flux) {
  double p = pressure(u), velocity = u[momentum] / u[DENSITY];
  for (int v = 0; v < VARIABLES; v++) flux[v] = u[v] * velocity;
  flux[momentum] += p;
  flux[ENERGY] += p * velocity;
  return std::fabs(velocity) + std::sqrt(GAMMA * p / u[DENSITY]);
}
#pragma omp end declare target

class Solver {
 public:
  Solver(int side, bool offloaded) : side_(side), offloaded_(offloaded), size_(cell(side, VARIABLES, -HALO, -HALO)) {
    [[maybe_unused]] double *state = state_ = reserve(size_), *flux = flux_ = reserve(size_);
    int n = side;
#pragma omp target enter data map(alloc: state[0:size_], flux[0:size_]) if(offloaded)
#pragma omp target teams distribute parallel for collapse(2) if(target: offloaded)
    for (int j = 0; j < n; j++)
      for (int i = 0; i < n; i++) {
        double x = 2 * M_PI * (i % PERIOD) / PERIOD, y = 2 * M_PI * (j % PERIOD) / PERIOD;
        double density = 1 + 0.3 * std::sin(x) * std::cos(y), u = 0.5 * std::sin(y), v = 0.2;
        state[cell(n, DENSITY, j, i)] = density;
        state[cell(n, MOMENTUM_X, j, i)] = density * u;
        state[cell(n, MOMENTUM_Y, j, i)] = density * v;
        state[cell(n, ENERGY, j, i)] = std::pow(density, GAMMA) / (GAMMA - 1) + density * (u * u + v * v) / 2;
      }
  }

  ~Solver() {
    [[maybe_unused]] double *state = state_, *flux = flux_;
#pragma omp target exit data map(delete: state[0:size_], flux[0:size_]) if(offloaded_)
    unreserve(state_, size_), unreserve(flux_, size_);
  }

  void step() {
    double dt = time_step();
    for (int axis = 0; axis < 2; axis++) {
      fill_halo();
      find_fluxes(axis);
      advance(axis, dt);
    }
  }

  /* The largest difference from the tile, which is on the host. */
  double distance(const Solver &tile) const {
    const double *state = state_, *wanted = tile.state_;
    int n = side_;
    double largest = 0;
#pragma omp target teams distribute parallel for collapse(3) reduction(max: largest) map(to: wanted[0:tile.size_])
    for (int v = 0; v < VARIABLES; v++)
      for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) {
          double difference = std::fabs(state[cell(n, v, j, i)] - wanted[cell(PERIOD, v, j % PERIOD, i % PERIOD)]);
          largest = std::max(largest, std::isnan(difference) ? 1 : difference);
        }
    return largest;
  }

 private:
  double time_step() const {
    const double *state = state_;
    int n = side_;
    double dt = 1;
#pragma omp target teams distribute parallel for collapse(2) reduction(min: dt) if(target: offloaded_)
    for (int j = 0; j < n; j++)
      for (int i = 0; i < n; i++) {
        double u[VARIABLES];
        for (int v = 0; v < VARIABLES; v++) u[v] = state[cell(n, v, j, i)];
        double speed = std::fmax(std::fabs(u[MOMENTUM_X]), std::fabs(u[MOMENTUM_Y])) / u[DENSITY];
        dt = std::fmin(dt, COURANT / (speed + std::sqrt(GAMMA * pressure(u) / u[DENSITY])));
      }
    return dt;
  }

  void fill_halo() {
    double *state = state_;
    int n = side_;
#pragma omp target teams distribute parallel for collapse(3) if(target: offloaded_)
    for (int v = 0; v < VARIABLES; v++)
      for (int h = 0; h < HALO; h++)
        for (int k = 0; k < n; k++) {
          state[cell(n, v, k, -1 - h)] = state[cell(n, v, k, n - 1 - h)];
          state[cell(n, v, k, n + h)] = state[cell(n, v, k, h)];
          state[cell(n, v, -1 - h, k)] = state[cell(n, v, n - 1 - h, k)];
          state[cell(n, v, n + h, k)] = state[cell(n, v, h, k)];
        }
  }

  /* The flux through each cell's lower face along an axis. */
  void find_fluxes(int axis) {
    const double *state = state_;
    double *flux = flux_, stencil[4], left[VARIABLES], right[VARIABLES], from_left[VARIABLES], from_right[VARIABLES];
    int n = side_, di = axis == 0, dj = axis == 1;
#pragma omp target teams distribute parallel for collapse(2) private(stencil, left, right, from_left, from_right) if(target: offloaded_)
    for (int j = 0; j < n + dj; j++)
      for (int i = 0; i < n + di; i++) {
        for (int v = 0; v < VARIABLES; v++) {
          for (int s = 0; s < 4; s++) stencil[s] = state[cell(n, v, j + (s - 2) * dj, i + (s - 2) * di)];
          left[v] = stencil[1] + minmod(stencil[1] - stencil[0], stencil[2] - stencil[1]) / 2;
          right[v] = stencil[2] - minmod(stencil[2] - stencil[1], stencil[3] - stencil[2]) / 2;
        }
        double speed = std::fmax(physical_flux(left, MOMENTUM_X + axis, from_left), physical_flux(right, MOMENTUM_X + axis, from_right));
        for (int v = 0; v < VARIABLES; v++) flux[cell(n, v, j, i)] = (from_left[v] + from_right[v] - speed * (right[v] - left[v])) / 2;
      }
  }

  void advance(int axis, double dt) {
    double *state = state_;
    const double *flux = flux_;
    int n = side_, di = axis == 0, dj = axis == 1;
#pragma omp target teams distribute parallel for simd collapse(3) if(target: offloaded_)
    for (int v = 0; v < VARIABLES; v++)
      for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) state[cell(n, v, j, i)] -= dt * (flux[cell(n, v, j + dj, i + di)] - flux[cell(n, v, j, i)]);
  }

  int side_;
  bool offloaded_;
  long size_;
  double *state_, *flux_;
};

/* Returns milliseconds, allocation included. */
static double simulate(int side, int steps) {
  double start = now();
  Solver solver(side, true);
  for (int s = 0; s < steps; s++) solver.step();
  double took = now() - start;

  Solver tile(PERIOD, false);
  for (int s = 0; s < steps; s++) tile.step();
  double distance = solver.distance(tile);
  if (distance > 1e-11) wrong("finite_volume: distance from the host's answer", side, distance, 0);
  return took * 1e3;
}

static double finite_volume_small() { return simulate(256, 10); }

int main(int argc, char **argv) {
  long bytes = bytes_argument(argc, argv);
  if (omp_get_num_devices() == 0) return no_device();
  if (!bytes) return REPORT("", finite_volume_small, "ms"), 0;
  simulate(PERIOD, 1);
  int side = (int)std::sqrt(bytes / (2.0 * sizeof(double[VARIABLES]))) / PERIOD * PERIOD;
  print_result("finite_volume_large", simulate(side, 4), "ms");
}
