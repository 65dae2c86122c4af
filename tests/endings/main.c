/* Usage: PROGRAM FIRST COUNT JOBS START_MS
   Runs the seeds from FIRST on, JOBS at a time, each in a forked process that has yet to use libgomp.
   START_MS is about how long the device takes to start. Fails if any run hangs, crashes, has the
   wrong status or loses output. */
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plan.h"

enum { HANG_SECONDS = 30 };

static const char *const names[ENDINGS] = {"exit", "handled signal", "fatal signal", "fork", "dlclose", "pthread_exit"};

/* Shared by all jobs. */
static struct {
  _Atomic int next, failed, used_device, were_stuck;
} *totals;

static struct plan make_plan(uint64_t seed, int start_ms) {
  uint64_t random = seed;
  struct plan plan = {.seed = seed, .ending = seed % ENDINGS};
  plan.threads = 1 + below(&random, MOST_THREADS);
  plan.ender = below(&random, 2) ? plan.threads : below(&random, plan.threads);
  plan.target = below(&random, plan.threads);
  plan.after_start = below(&random, 2) || plan.ending == DLCLOSE;
  plan.delay_us = below(&random, plan.after_start ? 3000 : start_ms * 1500);
  plan.status = below(&random, 2) * (2 + below(&random, 60));
  plan.reports = below(&random, 4) == 0;
  plan.checkpoints = plan.ending == HANDLED_SIGNAL && plan.after_start && plan.target == 0;
  if (plan.ending == HANDLED_SIGNAL || plan.ending == FATAL_SIGNAL) plan.ender = plan.threads;
  if (plan.ending == PTHREAD_EXIT) plan.status = 0;
  if (plan.ending == FATAL_SIGNAL) plan.status = 128 + SIGTERM;
  return plan;
}

static pid_t checked_fork(void) {
  pid_t child = fork();
  if (child < 0) perror("endings: fork"), exit(2);
  return child;
}

/* Reads until every process of the run has ended. Returns whether they did so in time, and before
   they had filled `text`. */
static int read_output(int from, char *text, size_t size) {
  for (size_t length = 0; length < size - 1 && poll(&(struct pollfd){from, POLLIN, 0}, 1, HANG_SECONDS * 1000) > 0;) {
    ssize_t more = read(from, text + length, size - 1 - length);
    if (more <= 0) return more == 0;
    length += more;
  }
  return 0;
}

static void run_seed(struct plan plan) {
  int output[2], status, used_device = memfd_create("used-device", 0);
  char text[8192] = "";
  if (pipe(output) || used_device < 0) perror("endings"), exit(2);
  pid_t run = checked_fork();
  if (run == 0) {
    setpgid(0, 0);
    dup2(output[1], STDOUT_FILENO), dup2(output[1], STDERR_FILENO), dup2(used_device, DEVICE_FD);
    exit(run_program(plan));
  }
  /* Both processes set the group, so that it exists whichever runs first. */
  setpgid(run, run);
  close(output[1]);
  int ended = read_output(output[0], text, sizeof text);
  if (!ended) kill(-run, SIGKILL);
  if (waitpid(run, &status, 0) != run) perror("endings: waitpid"), exit(2);
  status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  int has_output = plan.ending == FATAL_SIGNAL || (strstr(text, BUFFERED_LINE) && strstr(text, HANDLER_LINE));
  const char *fault = !ended ? "hung" : status != plan.status ? "has the wrong status" : has_output ? NULL : "lost output";
  if (fault)
    fprintf(stderr, "seed %llu (%s, %d threads, %d us after %s) %s: %d, want %d\n%s\n", (unsigned long long)plan.seed,
            names[plan.ending], plan.threads, plan.delay_us, plan.after_start ? "the first region" : "start-up", fault,
            status, plan.status, text);
  totals->failed += fault != NULL;
  totals->used_device += lseek(used_device, 0, SEEK_END) > 0;
  totals->were_stuck += strstr(text, "skipping") != NULL;
  close(output[0]), close(used_device);
}

int main(int argc, char **argv) {
  if (argc != 5) return fputs("arguments: FIRST COUNT JOBS START_MS\n", stderr), 2;
  int first = atoi(argv[1]), count = atoi(argv[2]), jobs = atoi(argv[3]), start_ms = atoi(argv[4]), status;
  totals = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (totals == MAP_FAILED) return perror("endings"), 2;
  for (int job = 0; job < jobs; job++)
    if (checked_fork() == 0) {
      for (int index; (index = totals->next++) < count;) run_seed(make_plan(first + index, start_ms));
      _exit(0);
    }
  while (wait(&status) > 0) totals->failed += status != 0;
  printf("%d endings from seed %d: %d failed, %d after a region on the device, %d with a stuck handler skipped\n", count,
         first, totals->failed, totals->used_device, totals->were_stuck);
  /* Half of the runs wait for a region before they end. */
  return totals->failed || totals->used_device < count / 4;
}
