/* OpenACC programs that end, or fail, with device work outstanding.  Usage: acc_exits CASE

   flags: -fopenacc

   case: empty
   portable: yes
   report: abandoned == 0

   case: running
   portable: yes
   report: drained >= 1 and abandoned == 0

   case: running.abandon
   env: OFFMAP_FINI=abandon
   stderr: offmap: abandoned(?=.*queue A)(?=.*busy_resident)(?=.*\d ?(bytes|\w?i?B)).*
   report: abandoned >= 1
   most-repeats: 2

   case: a_minute_of_work
   env@no-gpu: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned(?=.*queue A)(?=.*busy_resident)(?=.*\d ?(bytes|\w?i?B)).*
   report: abandoned >= 1
   exits-within: 7
   exits-within@no-gpu: 2.5
   most-repeats: 2

   case: copyout_to_dead_frame
   portable: yes
   report: abandoned == 0

   case: backlog
   portable: yes
   report: launches == 2000 and abandoned == 0

   On the host device a kernel's abort is the host's own.
   case: abort_sync
   portable: fails
   except: layer
   status: 1
   status@host: 134
   stderr@double: libgomp: cuStreamSynchronize error:.*device_abort.*
   stderr@gpu: libgomp: cuStreamSynchronize error:.*device_abort.*

   case: abort_async_waited
   portable: fails
   except: layer
   status: 1
   status@host: 134
   stderr@double: libgomp: cuStreamSynchronize error:.*device_abort.*
   stderr@gpu: libgomp: cuStreamSynchronize error:.*device_abort.*
   stderr?: libgomp: wait on 1 failed

   case: abort_async_unwaited
   portable: may-fail
   except: layer
   status@host: 134
   stderr@double: libgomp: cuStreamSynchronize error:.*device_abort.*
   stderr@gpu: libgomp: cuStreamSynchronize error:.*device_abort.*

   Under the layer, GCC's plugin meets these faults itself and calls exit, under libgomp 12 for
   an asynchronous launch too, on the driver's thread. Lines from two threads may mix.
   case: abort_sync.layer
   only: layer
   status: 1
   stderr: libgomp: cuStreamSynchronize error: .*
   case: abort_async_waited.layer
   only: layer
   status: 1
   stderr+: .*(libgomp: |error: |wait on 1 failed).*
   case: abort_async_unwaited.layer
   only: layer
   status@gcc12: 1
   status@example: 0
   stderr+: .*(libgomp: |error: ).*

   case: use_after_shutdown
   portable: may-fail
   status: 1
   status@portable: 0
   stderr: (libgomp|offmap): .*acc_init.*

   case: shutdown_then_restart
   portable: yes
   report: launches == 2

   case: other_threads_busy
   portable: yes
   report: abandoned == 0
   exits-within: 7

   case: other_thread_waits_a_minute
   env@no-gpu: OFFMAP_FINI_TIMEOUT=500ms
   stderr: offmap: abandoned(?=.*queue A)(?=.*busy_resident).*
   report: abandoned >= 1
   exits-within: 7
   exits-within@no-gpu: 2.5
   most-repeats: 2

   case: forked_child_exits
   portable: yes
   report: devices == 1 and launches == 1 and abandoned == 0

   case: free_in_late_handler
   portable: yes

   case: scratch_outruns_memory
   portable: yes
   env: OFFMAP_HOST_MEMORY=1G DOUBLE_MEMORY=1G
   report: launches >= 41
   alone@gpu:

   case: queue_joins_do_not_leak
   portable: yes
*/
#include <openacc.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include "mark_exit.h"
#include "measure.h"

/* Roughly 6 ms of serial device work per million rounds. */
static void busy(unsigned *out, long rounds, int queue) {
#pragma acc parallel num_gangs(1) copyout(out[0:1]) async(queue)
  {
    unsigned x = 1;
    for (long i = 0; i < rounds; i++) x = (x ^ x >> 7) * 1664525u + 1013904223u;
    out[0] = x;
  }
}

/* The same work with nothing to copy back. */
static void busy_resident(long rounds, int queue) {
  unsigned *out = acc_malloc(sizeof *out);
#pragma acc parallel num_gangs(1) deviceptr(out) async(queue)
  {
    unsigned x = 1;
    for (long i = 0; i < rounds; i++) x = (x ^ x >> 7) * 1664525u + 1013904223u;
    out[0] = x;
  }
}

static void device_abort(int queue) {
  int x = 1;
#pragma acc parallel copyin(x) async(queue)
  if (x) abort();
}

static void empty(void) {
#pragma acc parallel async
  ;
}
static void running(void) { busy_resident(100000000, 1); }
static void a_minute_of_work(void) { busy_resident(10000000000, 1); }
static void copyout_to_dead_frame(void) { unsigned local; busy(&local, 100000000, 1); }
static void backlog(void) {
  float *a = calloc(1 << 16, sizeof *a);
  for (int s = 0; s < 2000; s++) {
#pragma acc parallel loop copyin(a[0:1 << 16]) async(s % 8)
    for (int i = 0; i < 1 << 16; i++) a[i] += 1;
  }
}
static void abort_sync(void) { device_abort(acc_async_sync); }
static void abort_async_waited(void) { device_abort(1); acc_wait(1); }
static void abort_async_unwaited(void) { device_abort(1); }

static void use_after_shutdown(void) {
  busy_resident(50000000, 1);
  acc_shutdown(acc_get_device_type());
  empty();
}

static void shutdown_then_restart(void) {
  acc_device_t type = acc_get_device_type();
  busy_resident(50000000, 1);
  acc_shutdown(type);
  acc_init(type);
  unsigned out = 0;
  busy(&out, 1, acc_async_sync);
  if (out != 1664525u + 1013904223u) wrong("shutdown_then_restart", 0, out, 1664525u + 1013904223u);
}

static void *keep_launching(void *queue) {
  unsigned *out = malloc(sizeof *out);
  for (;;) busy(out, 1000, (int)(long)queue), acc_wait((int)(long)queue);
  return NULL;
}
static void other_threads_busy(void) {
  pthread_t t;
  empty();
  for (long q = 1; q <= 4; q++) pthread_create(&t, NULL, keep_launching, (void *)q);
  usleep(200000);
}

static void *keep_waiting(void *unused) {
#pragma acc wait
  return unused;
}
static void other_thread_waits_a_minute(void) {
  pthread_t t;
  a_minute_of_work();
  pthread_create(&t, NULL, keep_waiting, NULL);
  usleep(200000);
}

static void forked_child_exits(void) {
  int status;
  busy_resident(20000000, 1);
  if (fork() == 0) exit(0);
  wait(&status);
  if (status) wrong("forked_child_exits", 0, status, 0);
}

/* Registered before the runtime starts, so it runs after the runtime's own exit handler. */
static void *late_block;
static void free_late(void) { acc_free(late_block); }
static void free_in_late_handler(void) { atexit(free_late); late_block = acc_malloc(1 << 20); empty(); }

/* The host runs far ahead of the device; only one scratch array is ever needed at a time. */
static void scratch_outruns_memory(void) {
  long n = acc_get_property(0, acc_get_device_type(), acc_property_memory);
  if (!n) empty(), n = acc_get_property(0, acc_get_device_type(), acc_property_memory);
  n /= 16;
  char *t = malloc(n);
  busy_resident(200000000, 1);
  for (int s = 0; s < 40; s++) {
#pragma acc parallel num_gangs(1) create(t[0:n]) async(1)
    t[s] = 1;
  }
  acc_wait(1);
}

static long resident_kib(void) {
  long pages = 0;
  FILE *f = fopen("/proc/self/statm", "r");
  if (fscanf(f, "%*d %ld", &pages) != 1) exit(2);
  fclose(f);
  return pages * (sysconf(_SC_PAGESIZE) / 1024);
}
static void queue_joins_do_not_leak(void) {
  busy_resident(1, 1), busy_resident(1, 2), acc_wait_all();
  long before = resident_kib();
  for (int s = 0; s < 300000; s++) acc_wait_async(1, 2);
  acc_wait_all();
  long grown = resident_kib() - before;
  if (grown > 16 << 10) wrong("queue_joins_do_not_leak: KiB grown", 0, grown, 0);
}

#define CASE(name) {#name, name}
static const struct { const char *name; void (*run)(void); } cases[] = {
  CASE(empty), CASE(running), CASE(a_minute_of_work), CASE(copyout_to_dead_frame), CASE(backlog),
  CASE(abort_sync), CASE(abort_async_waited), CASE(abort_async_unwaited), CASE(use_after_shutdown),
  CASE(shutdown_then_restart), CASE(other_threads_busy), CASE(other_thread_waits_a_minute),
  CASE(forked_child_exits), CASE(free_in_late_handler),
  CASE(scratch_outruns_memory), CASE(queue_joins_do_not_leak),
};

int main(int argc, char **argv) {
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (argc < 2) puts(cases[i].name);
    else if (!strcmp(argv[1], cases[i].name)) return cases[i].run(), mark_exit(), 0;
  }
  return argc < 2 ? 0 : 2;
}
