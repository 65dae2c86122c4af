/* A shared library with an OpenMP offload image of its own. */
#include "case.h"

void library_store_later(int *cell, int value, int ms) { store_later(cell, value, ms); }

void library_store(int *cell, int value) {
#pragma omp target is_device_ptr(cell)
  *cell = value;
}
