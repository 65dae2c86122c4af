/* OpenACC programs for an AMD GPU. */
#include <openacc.h>
#include <sys/mman.h>

#include "program.h"

enum { N = 1 << 18 };

static void scratch(int queue, int bytes) {
  static char host[64 << 20];
  char *t = host;
  (void)queue, (void)t;
#pragma acc parallel num_gangs(1) create(t[0:bytes]) async(queue)
  t[bytes - 1] = 1;
}

static void pooling(void) {
  int *a = calloc(N, sizeof *a);
  for (int step = 0; step < 100; step++) {
#pragma acc parallel loop copy(a[0:N])
    for (int i = 0; i < N; i++) a[i] += i;
  }
  for (int i = 0; i < N; i++) EXPECT(a[i] == 100 * i);
  EXPECT(!acc_is_present(a, 1));
}

/* Each step reads what the last one, on the other queue, copied out. */
static void queues(void) {
  int *a = calloc(N, sizeof *a), local = 0;
  for (int step = 0; step < 100; step++) {
#pragma acc parallel loop copy(a[0:N]) async(step % 2) wait((step + 1) % 2)
    for (int i = 0; i < N; i++) a[i] += i;
  }
#pragma acc parallel num_gangs(1) copyout(local) async(2) wait(1)
  local = 7;
  while (!acc_async_test(2)) {}
  EXPECT(local == 7);
  for (int i = 0; i < N; i++) EXPECT(a[i] == 100 * i);
}

/* Forty blocks of a quarter of the device each, while the device lags. */
static void outrun(void) {
  for (int step = 0; step < 40; step++) scratch(1, 64 << 20);
  acc_wait(1);
}

static void never_waits(void) {
  for (int step = 0; step < 3; step++) scratch(1, 1 << 20);
}

/* When the queue gets to these copies, their host memory is gone. */
static void copies_to_nowhere(void) {
  int *a = mmap(NULL, N * sizeof *a, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  scratch(1, 1);
#pragma acc parallel loop copy(a[0:N]) async(1)
  for (int i = 0; i < N; i++) a[i]++;
  munmap(a, N * sizeof *a);
}

static void restart(void) {
  never_waits();
  acc_shutdown(acc_device_radeon);
  acc_init(acc_device_radeon);
  never_waits();
  acc_wait(1);
}

static void copy_past_the_end(void) {
  char text[200] = "";
  acc_memcpy_to_device(acc_malloc(100), text, 101);
}

static void free_inside_a_block(void) { acc_free((char *)acc_malloc(100) + 1); }

static void free_on_another_device(void) {
  for (int step = 0; step < 20; step++) {
    acc_set_device_num(0, acc_device_radeon);
    void *block = acc_malloc(8 << 20);
    EXPECT(block);
    acc_set_device_num(1, acc_device_radeon);
    acc_free(block);
  }
}

static void count_devices(void) { printf("%d\n", acc_get_num_devices(acc_device_radeon)); }

int main(int argc, char **argv) {
  CASE(pooling);
  CASE(queues);
  CASE(outrun);
  CASE(never_waits);
  CASE(copies_to_nowhere);
  CASE(restart);
  CASE(copy_past_the_end);
  CASE(free_inside_a_block);
  CASE(free_on_another_device);
  CASE(count_devices);
  return 2;
}
