/* A time loop that writes a checkpoint on its first SIGTERM or SIGUSR1, and gives up at a second. */
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define N 4096
static double u[N];
static volatile sig_atomic_t asked;

static void ask_for_checkpoint(int number) {
  (void)number;
  if (asked++) _exit(3);
}

int main(void) {
  signal(SIGTERM, ask_for_checkpoint);
  signal(SIGUSR1, ask_for_checkpoint);
  double *p = u;
  long steps = 0;
#pragma acc enter data copyin(p[0 : N])
  for (time_t start = time(NULL); !asked && time(NULL) - start < 50; usleep(100)) {
#pragma acc parallel loop present(p[0 : N]) async(1)
    for (int i = 0; i < N; i++) p[i] += 1;
    if (++steps == 20) {
      puts("running");
      fflush(stdout);
    }
  }
#pragma acc exit data copyout(p[0 : N]) async(1)
#pragma acc wait
  /* Writing takes time, in which a second signal could arrive. */
  for (int i = 0; i < 30; i++) usleep(10000);
  int is_good = asked && u[0] == steps && u[N - 1] == steps;
  puts(is_good ? "checkpoint written" : "no checkpoint");
  return !is_good;
}
