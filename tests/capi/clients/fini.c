/* Finalising with work still active, and calls after that. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static offmap_device device;
static offmap_stream stream;
static offmap_map map;
static offmap_address address;
static char landed[5];
static int deferred;

/* A kernel that has not ended, and behind it a copy each way and a callback. */
static void leave_work(sem_t *gate) {
  device = host_device();
  stream = new_stream(device, "the queue");
  memset(landed, 0, sizeof landed);
  deferred = 0;
  OK(offmap_stream_alloc(stream, MIB, &map, &address));
  hold(stream, map, gate);
  OK(offmap_stream_upload(stream, map, 0, "data", 4, 0));
  OK(offmap_stream_download(stream, landed, map, 0, 4, OFFMAP_ASYNC));
  OK(offmap_stream_defer(stream, count, &deferred));
}

static void *open_once_closing(void *gate) {
  EVENTUALLY(offmap_present_lookup(device, gate, 1, NULL) == OFFMAP_ERROR_CLOSED);
  sem_post(gate);
  return NULL;
}

static void calls_after_fini(void) {
  offmap_map another;
  offmap_stream second;
  offmap_operation operation;
  FAILS(CLOSED, offmap_stream_alloc(stream, 1, &another, NULL));
  FAILS(CLOSED, offmap_map_alloc_untracked(device, 1, &another, NULL));
  FAILS(CLOSED, offmap_args_push(stream, "x", 1, &another, NULL));
  FAILS(CLOSED, offmap_stream_create(device, NULL, 0, &second));
  FAILS(CLOSED, offmap_stream_upload(stream, map, 0, "x", 1, 0));
  FAILS(CLOSED, offmap_stream_download(stream, landed, map, 0, 1, 0));
  FAILS(CLOSED, offmap_stream_fill(stream, map, 0, 0, 1));
  FAILS(CLOSED, offmap_stream_defer(stream, count, &deferred));
  FAILS(CLOSED, offmap_operation_begin(stream, &operation, NULL));
  FAILS(CLOSED, offmap_present_copyin(stream, landed, 1, NULL));
  OK(offmap_stream_release(stream, map));
  CHECK(stats_of(device).allocations == 1);
  OK(offmap_device_close(device));
  FAILS(CLOSED, offmap_stream_alloc(stream, 1, &another, NULL));
  OK(offmap_stream_close(stream));
}

static offmap_fini_report drain_held_work(sem_t *gate) {
  pthread_t opener;
  pthread_create(&opener, NULL, open_once_closing, gate);
  offmap_fini_report report = fini(device, OFFMAP_FINI_DRAIN, OFFMAP_FOREVER);
  pthread_join(opener, NULL);
  CHECK(report.active == 1 && report.drained == 1 && report.abandoned == 0);
  CHECK(report.error == OFFMAP_OK && !*report.summary && deferred == 1);
  return report;
}

static void a_drain_completes_the_copies(void) {
  sem_t gate;
  leave_work(&gate);
  drain_held_work(&gate);
  CHECK(!strcmp(landed, "data") && stats_of(device).reserved_bytes == 0);
  CHECK(fini(device, OFFMAP_FINI_ABANDON, 0).drained == 1);
  calls_after_fini();
}

static void a_drain_at_exit_writes_no_host_memory(void) {
  sem_t gate;
  leave_work(&gate);
  OK(offmap_device_begin_exit(device, OFFMAP_FINI_DRAIN, OFFMAP_FOREVER));
  drain_held_work(&gate);
  CHECK(!*landed);
  calls_after_fini();
}

static void abandoned_memory_is_never_freed(offmap_fini_policy policy, sem_t *gate) {
  leave_work(gate);
  offmap_fini_report report = fini(device, policy, 20);
  CHECK(report.abandoned == 1 && report.abandoned_bytes == MIB && report.abandoned_streams == 1);
  CHECK(!strcmp(report.summary, "abandoned 1 map (1.0 MiB) with held on the queue"));
  calls_after_fini();
  memset((void *)address, 1, MIB);
  CHECK(!*landed && deferred == 0);
  sem_post(gate);
}

static void the_deadline_ends_a_drain_and_a_fault_ends_a_wait(sem_t *gate) {
  leave_work(gate);
  OK(offmap_device_begin_exit(device, OFFMAP_FINI_DRAIN, 10));
  FAILS(INTERRUPTED, offmap_device_drain(device));
  OK(offmap_device_check(device));
  OK(offmap_device_note_fault(device, 7, "overheated"));
  FAILS(FAULT, offmap_stream_synchronize(stream));
  SAID("overheated, in held on the queue");
  FAILS(FAULT, offmap_device_check(device));
  CHECK(fini(device, OFFMAP_FINI_DEFAULT, 0).error == OFFMAP_ERROR_FAULT);
  sem_post(gate);
}

static void a_forked_child_leaves_the_device_alone(void) {
  sem_t gate;
  int status;
  leave_work(&gate);
  if (fork() == 0) {
    CHECK(fini(device, OFFMAP_FINI_DRAIN, OFFMAP_FOREVER).active == 0);
    OK(offmap_stream_close(stream));
    OK(offmap_device_close(device));
    _exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0);
  drain_held_work(&gate);
}

static void *drain(void *device) {
  CHECK(fini(*(offmap_device *)device, OFFMAP_FINI_DRAIN, OFFMAP_FOREVER).abandoned == 0);
  return NULL;
}

/* The host device unmaps what is trimmed, so the download would crash. */
static void pinned_memory_that_is_released_during_fini_outlasts_its_copies(void) {
  offmap_device device = host_device();
  offmap_stream stream = new_stream(device, NULL);
  offmap_pinned pinned;
  offmap_map map, probe;
  pthread_t finaliser;
  void *host;
  sem_t gate;
  OK(offmap_stream_alloc(stream, MIB, &map, NULL));
  OK(offmap_pinned_alloc(device, MIB, &pinned, &host));
  hold(stream, 0, &gate);
  OK(offmap_stream_download(stream, host, map, 0, MIB, OFFMAP_ASYNC));
  CHECK(!pthread_create(&finaliser, NULL, drain, &device));
  EVENTUALLY(offmap_map_alloc(device, 0, &probe, NULL) == OFFMAP_ERROR_CLOSED);
  OK(offmap_pinned_release(stream, pinned));
  OK(offmap_device_trim(device, 0));
  sem_post(&gate);
  pthread_join(finaliser, NULL);
  OK(offmap_stream_close(stream));
  OK(offmap_device_close(device));
}

int main(void) {
  pinned_memory_that_is_released_during_fini_outlasts_its_copies();
  static sem_t gates[3];
  a_forked_child_leaves_the_device_alone();
  a_drain_completes_the_copies();
  a_drain_at_exit_writes_no_host_memory();
  abandoned_memory_is_never_freed(OFFMAP_FINI_ABANDON, &gates[0]);
  abandoned_memory_is_never_freed(OFFMAP_FINI_DRAIN, &gates[1]);
  the_deadline_ends_a_drain_and_a_fault_ends_a_wait(&gates[2]);
  return 0;
}
