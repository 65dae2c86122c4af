/* Bad handles, null pointers, absurd sizes and structs of other sizes. */
#include "check.h"

static char bytes[256];
static offmap_device device;
static offmap_stream stream;
static offmap_map map;

static void ignore_map(void *user, const offmap_map_info *info, bool active) {
  (void)user, (void)info, (void)active;
}
static void ignore_status(void *user, offmap_status status) { (void)user, (void)status; }

/* Every function refuses `bad` as each of its handles, and writes no output. */
static void refused_everywhere(uint64_t bad) {
  offmap_config config = OFFMAP_INIT(offmap_config);
  offmap_stats stats = OFFMAP_INIT(offmap_stats);
  offmap_map_info info = OFFMAP_INIT(offmap_map_info);
  uint64_t out = 42;
  void *raw;
  bool done;
  offmap_status answers[] = {
      offmap_device_close(bad),
      offmap_device_config(bad, &config),
      offmap_device_stats(bad, &stats),
      offmap_device_memory(bad, &out, &out),
      offmap_device_synchronize(bad),
      offmap_device_collect(bad),
      offmap_device_trim(bad, 0),
      offmap_device_check(bad),
      offmap_device_owns(bad, 1, &done),
      offmap_device_note_fault(bad, 0, ""),
      offmap_device_begin_exit(bad, 0, 0),
      offmap_device_drain(bad),
      offmap_device_fini(bad, 0, 0, NULL),
      offmap_stream_create(bad, NULL, 0, &out),
      offmap_stream_adopt(bad, NULL, NULL, &out),
      offmap_stream_default(bad, &out),
      offmap_stream_close(bad),
      offmap_stream_raw(bad, &raw),
      offmap_stream_synchronize(bad),
      offmap_stream_poll(bad, &done),
      offmap_stream_wait_for(bad, stream),
      offmap_stream_wait_for(stream, bad),
      offmap_stream_defer(bad, count, NULL),
      offmap_stream_notify(bad, ignore_status, NULL),
      offmap_stream_ticket(bad, &out),
      offmap_stream_alloc(bad, 1, &out, &out),
      offmap_stream_release(bad, map),
      offmap_stream_upload(bad, map, 0, bytes, 1, 0),
      offmap_stream_download(bad, bytes, map, 0, 1, 0),
      offmap_stream_copy(bad, map, 0, map, 1, 1),
      offmap_stream_fill(bad, map, 0, 0, 1),
      offmap_ticket_wait(bad),
      offmap_ticket_poll(bad, &done),
      offmap_ticket_close(bad),
      offmap_map_alloc(bad, 1, &out, &out),
      offmap_map_alloc_untracked(bad, 1, &out, &out),
      offmap_map_release(bad, map),
      offmap_map_describe(bad, map, &info),
      offmap_map_find(bad, 1, &info),
      offmap_map_list(bad, ignore_map, NULL),
      offmap_args_push(bad, bytes, 1, &out, &out),
      offmap_args_pop(bad, map),
      offmap_operation_begin(bad, &out, &raw),
      offmap_operation_read(bad, map, &out),
      offmap_operation_write(bad, map, &out),
      offmap_operation_after(bad, bad),
      offmap_operation_run(bad, count, NULL),
      offmap_operation_finish(bad, NULL, &out),
      offmap_present_copyin(bad, bytes, 1, NULL),
      offmap_present_create(bad, bytes, 1, NULL),
      offmap_present_lookup(bad, bytes, 1, NULL),
      offmap_present_copyout(bad, bytes, 1, 0),
      offmap_present_delete(bad, bytes, 1, 0),
      offmap_present_update_device(bad, bytes, 1),
      offmap_present_update_host(bad, bytes, 1, 0),
      offmap_report_begin_device(bad, 0, NULL),
      offmap_report_add_launches(bad, 0, "", 1),
      offmap_report_add_copies(bad, 0, 1, 1, 1),
      offmap_report_add_unwaited(bad, 0, 1, NULL, 1),
      offmap_report_end_device(bad, 0, device),
      offmap_report_close(bad),
  };
  for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) FAILS(HANDLE, answers[i]);
  CHECK(out == 42);
}

static void refused_as_a_map(offmap_map bad) {
  offmap_map_info info = OFFMAP_INIT(offmap_map_info);
  offmap_operation operation;
  FAILS(HANDLE, offmap_map_release(device, bad));
  FAILS(HANDLE, offmap_stream_release(stream, bad));
  FAILS(HANDLE, offmap_map_describe(device, bad, &info));
  FAILS(HANDLE, offmap_stream_upload(stream, bad, 0, bytes, 1, 0));
  FAILS(HANDLE, offmap_stream_download(stream, bytes, bad, 0, 1, 0));
  FAILS(HANDLE, offmap_stream_copy(stream, map, 0, bad, 0, 1));
  FAILS(HANDLE, offmap_stream_fill(stream, bad, 0, 0, 1));
  OK(offmap_operation_begin(stream, &operation, NULL));
  FAILS(HANDLE, offmap_operation_write(operation, bad, NULL));
  OK(offmap_operation_finish(operation, NULL, NULL));
  FAILS(HANDLE, offmap_operation_finish(operation, NULL, NULL));
}

static void bad_handles(void) {
  offmap_device other = host_device();
  offmap_stream others = new_stream(other, NULL);
  offmap_map foreign, stale, successor;
  OK(offmap_stream_alloc(others, 1, &foreign, NULL));
  OK(offmap_stream_alloc(stream, 1, &stale, NULL));
  OK(offmap_stream_release(stream, stale));
  OK(offmap_stream_alloc(stream, 1, &successor, NULL));
  uint64_t maps[] = {0, 1, foreign, stale, stream};
  for (size_t i = 0; i < sizeof maps / sizeof *maps; i++) refused_as_a_map(maps[i]);
  OK(offmap_stream_release(stream, successor));
  FAILS(ARGUMENT, offmap_stream_wait_for(stream, others));
  FAILS(HANDLE, offmap_stream_synchronize(device));
  SAID("some other kind");

  /* New handles take over the closed ones' slots. */
  OK(offmap_stream_close(others));
  OK(offmap_device_close(other));
  offmap_device heir = host_device();
  offmap_stream heirs = new_stream(heir, NULL);
  uint64_t handles[] = {0, 1, UINT64_MAX, (uintptr_t)bytes, map, other, others, device + 0xffff};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) refused_everywhere(handles[i]);
  OK(offmap_stream_close(heirs));
  OK(offmap_device_close(heir));
}

static void null_pointers(void) {
  uint64_t out, before = stats_of(device).allocations;
  offmap_status answers[] = {
      offmap_device_open_host(MIB, NULL, NULL),
      offmap_device_open_cuda(0, NULL, NULL),
      offmap_device_open_hip(0, NULL, NULL),
      offmap_device_adopt_cuda(NULL, NULL, &out),
      offmap_device_open_backend(NULL, NULL, &out),
      offmap_device_config(device, NULL),
      offmap_device_stats(device, NULL),
      offmap_device_owns(device, 1, NULL),
      offmap_device_note_fault(device, 0, NULL),
      offmap_stream_create(device, NULL, 0, NULL),
      offmap_stream_adopt(device, NULL, NULL, NULL),
      offmap_stream_default(device, NULL),
      offmap_stream_raw(stream, NULL),
      offmap_stream_poll(stream, NULL),
      offmap_stream_defer(stream, NULL, NULL),
      offmap_stream_notify(stream, NULL, NULL),
      offmap_stream_ticket(stream, NULL),
      offmap_stream_alloc(stream, 1, NULL, NULL),
      offmap_stream_upload(stream, map, 0, NULL, 1, 0),
      offmap_stream_upload(stream, OFFMAP_BY_ADDRESS, 0, bytes, 1, 0),
      offmap_stream_download(stream, NULL, map, 0, 1, OFFMAP_ASYNC),
      offmap_map_alloc(device, 1, NULL, NULL),
      offmap_map_describe(device, map, NULL),
      offmap_map_find(device, 1, NULL),
      offmap_map_list(device, NULL, NULL),
      offmap_args_push(stream, NULL, 1, &out, NULL),
      offmap_operation_begin(stream, NULL, NULL),
      offmap_present_copyin(stream, NULL, 1, NULL),
      offmap_present_create(stream, NULL, 1, NULL),
      offmap_present_copyout(stream, NULL, 1, 0),
      offmap_present_update_device(stream, NULL, 1),
      offmap_present_update_host(stream, NULL, 1, 0),
      offmap_report_open(NULL, &out, NULL),
      offmap_report_open("test", NULL, NULL),
  };
  for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) FAILS(ARGUMENT, answers[i]);
  CHECK(stats_of(device).allocations == before);
}

static void sizes(void) {
  offmap_map empty, another;
  offmap_address first, second;
  OK(offmap_stream_alloc(stream, 0, &empty, &first));
  OK(offmap_args_push(stream, NULL, 0, &another, &second));
  CHECK(first && second && first != second);
  OK(offmap_stream_upload(stream, empty, 0, NULL, 0, 0));
  OK(offmap_stream_download(stream, NULL, empty, 0, 0, 0));
  FAILS(OUT_OF_BOUNDS, offmap_stream_fill(stream, empty, 0, 0, 1));
  FAILS(ARGUMENT, offmap_present_create(stream, bytes, 0, NULL));
  OK(offmap_stream_release(stream, empty));
  OK(offmap_args_pop(stream, another));

  uint64_t huge[] = {257 * MIB, (uint64_t)1 << 63, UINT64_MAX - 255, UINT64_MAX};
  for (size_t i = 0; i < sizeof huge / sizeof *huge; i++) {
    FAILS(OUT_OF_MEMORY, offmap_stream_alloc(stream, huge[i], &another, NULL));
    SAID("the program requested");
    FAILS(OUT_OF_MEMORY, offmap_map_alloc_untracked(device, huge[i], &another, NULL));
    FAILS(OUT_OF_BOUNDS, offmap_stream_fill(stream, map, 1, 0, huge[i]));
    FAILS(OUT_OF_BOUNDS, offmap_stream_upload(stream, map, huge[i], bytes, 2, 0));
    CHECK(offmap_stream_download(stream, bytes, map, 0, huge[i], 0) != OFFMAP_OK);
    CHECK(offmap_present_copyin(stream, bytes, huge[i], NULL) != OFFMAP_OK);
    CHECK(offmap_args_push(stream, bytes, huge[i], &another, NULL) != OFFMAP_OK);
  }
  FAILS(OUT_OF_BOUNDS, offmap_stream_upload(stream, map, 0, bytes, 101, 0));
  FAILS(ARGUMENT, offmap_stream_copy(stream, map, 0, map, 1, 2));
}

static void flags_and_settings(void) {
  uint64_t out;
  FAILS(ARGUMENT, offmap_stream_create(device, NULL, 2, &out));
  FAILS(ARGUMENT, offmap_stream_download(stream, bytes, map, 0, 1, OFFMAP_IF_UNCHANGED));
  FAILS(ARGUMENT, offmap_present_delete(stream, bytes, 1, OFFMAP_ASYNC));
  FAILS(ARGUMENT, offmap_device_fini(device, 3, 0, NULL));
  FAILS(UNAVAILABLE, offmap_stream_default(device, &out));
  FAILS(UNAVAILABLE, offmap_device_open_cuda(UINT32_MAX, NULL, &out));
  FAILS(UNAVAILABLE, offmap_device_open_hip(UINT32_MAX, NULL, &out));
  SAID("HIP");

  offmap_config config = OFFMAP_INIT(offmap_config);
  setenv("OFFMAP_FINI_TIMEOUT", "soon", 1);
  FAILS(SETTING, offmap_device_open_host(MIB, NULL, &out));
  SAID("OFFMAP_FINI_TIMEOUT");
  setenv("OFFMAP_FINI_TIMEOUT", "2s", 1);
  config.pool = OFFMAP_OFF;
  OK(offmap_device_open_host(MIB, &config, &out));
  OK(offmap_device_config(out, &config));
  CHECK(config.pool == OFFMAP_OFF && config.fini == OFFMAP_FINI_DRAIN);
  CHECK(config.fini_timeout_ms == 2000);
  OK(offmap_device_close(out));
  /* A timeout left at 0 is the environment's, whatever the policy. */
  config.fini_timeout_ms = 0;
  setenv("OFFMAP_FINI", "abandon", 1);
  OK(offmap_device_open_host(MIB, &config, &out));
  unsetenv("OFFMAP_FINI");
  OK(offmap_device_config(out, &config));
  CHECK(config.fini == OFFMAP_FINI_DRAIN && config.fini_timeout_ms == 2000);
  OK(offmap_device_close(out));
}

static void structs_of_other_sizes(void) {
  struct {
    offmap_config known;
    uint64_t newer;
  } config = {{.size = sizeof config}, 1};
  struct {
    offmap_stats known;
    uint64_t newer;
  } stats = {{.size = sizeof stats}, 1};
  offmap_device opened;
  FAILS(ARGUMENT, offmap_device_open_host(MIB, &config.known, &opened));
  SAID("newer liboffmap");
  config.newer = 0;
  OK(offmap_device_open_host(MIB, &config.known, &opened));
  OK(offmap_device_close(opened));
  OK(offmap_device_stats(device, &stats.known));
  CHECK(stats.known.size == sizeof stats && stats.known.live_bytes == 256 && stats.newer == 0);
  stats.known.size = 0;
  FAILS(ARGUMENT, offmap_device_stats(device, &stats.known));
  SAID("sizeof(offmap_stats)");
}

int main(void) {
  CHECK(!*offmap_last_error());
  device = host_device();
  stream = new_stream(device, "\xff is not UTF-8");
  OK(offmap_stream_alloc(stream, 100, &map, NULL));
  bad_handles();
  null_pointers();
  sizes();
  flags_and_settings();
  structs_of_other_sizes();

  OK(offmap_stream_synchronize(stream));
  CHECK(fini(device, OFFMAP_FINI_DEFAULT, 0).never_freed == 1);
  OK(offmap_stream_close(stream));
  OK(offmap_device_close(device));
  return 0;
}
