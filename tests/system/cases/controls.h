/* The double's controls, for a program that is not linked with it. */
#include <dlfcn.h>
#include "case.h"
#include "double.h"

static inline void *control(const char *name) {
  void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  CHECK(function);
  return function;
}

#define DOUBLE(name) ((__typeof__(double_##name) *)control("double_" #name))

#ifdef _OPENACC
/* Starts the device, which may itself wait for the driver, and then stops its streams. */
static inline void start_and_hold(int device) {
  acc_set_device_num(device, acc_device_nvidia);
  store_later(device_int(), 0, 0, 1);
  acc_wait(1);
  DOUBLE(hold_device)(device, 1);
}
#endif

/* Runs `round` until the pool is warm, and then many times more. How far the host gets ahead of
   the device varies, so a pool may still grow now and then. */
static inline void expect_no_driver_cost_when_warm(void (*round)(void)) {
  enum { WARM = 50, MEASURED = 200, GROWTH = MEASURED / 20 };
  static const char *const costly[] = {"cuMemAlloc",    "cuMemFree",     "cuMemHostAlloc",
                                       "cuMemAllocHost", "cuMemFreeHost", "cuStreamCreate"};
  enum { COSTLY = sizeof costly / sizeof *costly };
  uint64_t before[COSTLY];
  for (int i = 0; i < WARM; i++) round();
  for (int i = 0; i < COSTLY; i++) before[i] = DOUBLE(calls)(costly[i]);
  for (int i = 0; i < MEASURED; i++) round();
  for (int i = 0; i < COSTLY; i++) {
    unsigned long calls = DOUBLE(calls)(costly[i]) - before[i];
    if (calls > GROWTH) printf("%lu calls of %s in %d rounds\n", calls, costly[i], MEASURED);
  }
  CHECK(DOUBLE(calls)("cuStreamAddCallback") + DOUBLE(calls)("cuLaunchHostFunc") == 0);
}
