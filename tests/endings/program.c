/* One run: threads use the device in random ways until the process ends in a random way. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "directives.h"
#include "interrupted.h"
#include "plan.h"

enum { N = 64 };

static struct plan plan;
static pthread_t threads[MOST_THREADS];
static atomic_int started, has_used_device, is_due, is_ending, leave;

/* Once the end has begun, a wait may be cut short and leave its results missing. */
static void expect(int is_true, const char *what) {
  if (!is_true && !is_ending) fprintf(stderr, "wrong result: %s\n", what), _exit(WRONG_RESULT);
}

static void last_handler(void) { puts(HANDLER_LINE); }

static void quit(int signal) {
  (void)signal;
  is_ending = 1;
  exit(plan.status);
}

static void quit_if_safe(int signal, siginfo_t *unused, void *context) {
  (void)unused;
  if (!interrupted_the_c_library(context)) quit(signal);
}

/* A signal handler that calls exit must not interrupt the loader or fork, whatever the plugin. */
static void block_signal(int how) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  pthread_sigmask(how, &set, NULL);
}

/* The library is closed while its kernel may still be running. It is not opened while the device
   starts, because the driver then waits for the loader's lock under libgomp's, whatever the plugin. */
static void use_library(void) {
  static atomic_flag in_use = ATOMIC_FLAG_INIT;
  if (!has_used_device || atomic_flag_test_and_set(&in_use)) return;
  block_signal(SIG_BLOCK);
  void *library = dlopen(LIBRARY, RTLD_NOW);
  expect(library != NULL, "dlopen");
  if (library) {
    ((void (*)(void))dlsym(library, "leave_work_running"))();
    dlclose(library);
  }
  block_signal(SIG_UNBLOCK);
  atomic_flag_clear(&in_use);
}

static void write_checkpoint(void) {
  static int a[N];
  increment(a, N);
  if (a[N - 1] != 1) fputs("wrong result: the checkpoint\n", stderr), _exit(WRONG_RESULT);
}

static void use_device(enum use use, int queue, int *a) {
  int before = a[N - 1];
  if (use == ALLOCATION) return allocate_and_free();
  if (use == REST) return (void)usleep(200);
  if (use == DATA) {
    /* The host's copy is overwritten in between, so this fails if the device shares its memory. */
    map(a, N);
    a[N - 1] = -1;
  }
  if (use == REGION) increment(a, N);
  else increment_and_wait(a, N, queue);
  if (use == DATA) unmap(a, N);
  expect(a[N - 1] == before + 1, "a region");
  if (use != DATA || is_ending || has_used_device) return;
  if (plan.checkpoints && queue != 1) return;
  if (plan.checkpoints) atexit(write_checkpoint);
  if (!atomic_exchange(&has_used_device, 1)) expect(write(DEVICE_FD, "", 1) == 1, "write");
}

static void fork_and_exit(void) {
  int status;
  pid_t child = fork();
  if (child == 0) quit(0);
  expect(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == plan.status, "the child");
  quit(0);
}

/* Ends the process from the calling thread. It returns only if `main` is to return. */
static void end(void) {
  switch (plan.ending) {
  case EXIT:
    if (plan.ender != 0) quit(0);
    is_ending = 1;
    return;
  case HANDLED_SIGNAL:
    for (; !is_ending; usleep(100)) pthread_kill(threads[plan.target], SIGUSR1);
    pthread_exit(NULL);
  case FATAL_SIGNAL:
    kill(getpid(), SIGTERM);
    pthread_exit(NULL);
  case FORK:
    fork_and_exit();
    return;
  case DLCLOSE:
    use_library();
    quit(0);
    return;
  default:
    leave = 1;
    pthread_exit(NULL);
  }
}

static void *work(void *argument) {
  static int arrays[MOST_THREADS][N];
  int me = (long)argument;
  uint64_t random = plan.seed * MOST_THREADS + me;
  threads[me] = pthread_self();
  block_signal(SIG_UNBLOCK);
  started++;
  for (int turn = 0; !(is_due && me == plan.ender); turn++) {
    if (leave) pthread_exit(NULL);
    use_device(turn == 0 && me == 0 ? DATA : below(&random, USES), me + 1, arrays[me]);
    if (plan.ending == DLCLOSE && below(&random, 8) == 0) use_library();
  }
  end();
  return NULL;
}

/* This thread never uses the device, so it can end the process at any moment. */
static void *keep_time(void *unused) {
  while (started < plan.threads || (plan.after_start && !has_used_device)) usleep(200);
  usleep(plan.delay_us);
  is_due = 1;
  if (plan.ender == plan.threads) end();
  return unused;
}

int run_program(struct plan chosen) {
  pthread_t thread;
  plan = chosen;
  puts(BUFFERED_LINE);
  atexit(last_handler);
  find_the_c_library();
  sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = quit_if_safe, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
  block_signal(SIG_BLOCK);
  /* The plugin would otherwise ignore `nowait` in a program that can load libraries. */
  setenv("OFFMAP_NOWAIT", "on", 1);
  if (plan.reports) setenv("OFFMAP_REPORT", "/dev/null", 1);
  expect(!pthread_create(&thread, NULL, keep_time, NULL), "pthread_create");
  for (long i = 1; i < plan.threads; i++) expect(!pthread_create(&thread, NULL, work, (void *)i), "pthread_create");
  work(NULL);
  return plan.status;
}
