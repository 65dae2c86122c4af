/* Timed waits, pinned memory, and the calls that watch and steer allocation. */
#include "check.h"

static void a_timed_wait_ends_with_the_work_or_without_it(void) {
  offmap_device device = host_device();
  offmap_stream stream = new_stream(device, NULL);
  offmap_ticket ticket;
  sem_t gate;
  bool done = true;
  hold(stream, 0, &gate);
  OK(offmap_stream_ticket(stream, &ticket));
  OK(offmap_ticket_wait_timeout(ticket, 5, &done));
  CHECK(!done);
  FAILS(ARGUMENT, offmap_ticket_wait_timeout(ticket, 5, NULL));
  sem_post(&gate);
  OK(offmap_ticket_wait_timeout(ticket, OFFMAP_FOREVER, &done));
  CHECK(done);
  OK(offmap_ticket_close(ticket));
  OK(offmap_stream_close(stream));
  OK(offmap_device_close(device));
}

static void pinned_memory_is_reused_only_after_its_copies(void) {
  offmap_config config = OFFMAP_INIT(offmap_config);
  offmap_device device, other = host_device();
  config.cache_timeout_ms = OFFMAP_FOREVER;
  OK(offmap_device_open_host(256 * MIB, &config, &device));
  offmap_stream stream = new_stream(device, NULL), foreign = new_stream(other, NULL);
  offmap_pinned first, second, third;
  void *a, *b, *c;
  offmap_map map;
  sem_t gate;
  OK(offmap_stream_alloc(stream, MIB, &map, NULL));
  OK(offmap_stream_fill(stream, map, 0, 7, MIB));
  OK(offmap_pinned_alloc(device, MIB, &first, &a));
  hold(stream, 0, &gate);
  OK(offmap_stream_download(stream, a, map, 0, MIB, OFFMAP_ASYNC));
  FAILS(ARGUMENT, offmap_pinned_release(foreign, first));
  OK(offmap_pinned_release(stream, first));
  FAILS(HANDLE, offmap_pinned_release(stream, first));

  OK(offmap_pinned_alloc(device, MIB, &second, &b));
  CHECK(b != a);
  sem_post(&gate);
  OK(offmap_stream_synchronize(stream));
  OK(offmap_pinned_alloc(device, MIB, &third, &c));
  CHECK(c == a && ((char *)b)[MIB - 1] == 0 && ((char *)c)[MIB - 1] == 0);
  OK(offmap_pinned_release(stream, second));

  fini(device, OFFMAP_FINI_DRAIN, OFFMAP_FOREVER);
  memset(c, 1, MIB);
  OK(offmap_pinned_release(stream, third));
  OK(offmap_stream_close(stream));
  OK(offmap_stream_close(foreign));
  OK(offmap_device_close(device));
  OK(offmap_device_close(other));
}

static void add_block(void *bytes_by_state, const offmap_block_info *block) {
  CHECK((block->map != 0) == (block->state == OFFMAP_BLOCK_LIVE) && !block->is_spilled);
  CHECK(block->address + block->bytes <= block->segment_address + block->segment_bytes);
  ((uint64_t *)bytes_by_state)[block->state] += block->bytes;
}

static struct {
  offmap_device device;
  offmap_map spare;
  int calls;
} shortage;

static bool release_the_spare(void *user, uint64_t bytes) {
  CHECK(user == &shortage && bytes == 100 * MIB);
  SAID("out of device memory");
  return shortage.calls++ == 0 && offmap_map_release(shortage.device, shortage.spare) == OFFMAP_OK;
}

static void a_shortage_can_be_seen_and_cured(void) {
  offmap_device device = shortage.device = host_device();
  offmap_stream stream = new_stream(device, NULL), other = new_stream(device, NULL);
  offmap_map busy, map;
  uint64_t bytes[3] = {0};
  sem_t gate;
  OK(offmap_map_alloc(device, 100 * MIB, &shortage.spare, NULL));
  OK(offmap_stream_try_alloc(stream, 100 * MIB, &busy, NULL));
  hold(stream, busy, &gate);
  OK(offmap_map_release(device, busy));
  OK(offmap_device_on_out_of_memory(device, release_the_spare, &shortage));

  FAILS(OUT_OF_MEMORY, offmap_stream_try_alloc(other, 100 * MIB, &map, NULL));
  OK(offmap_device_snapshot(device, add_block, bytes));
  CHECK(bytes[OFFMAP_BLOCK_LIVE] == 100 * MIB && bytes[OFFMAP_BLOCK_PENDING] == 100 * MIB);
  FAILS(ARGUMENT, offmap_device_snapshot(device, NULL, NULL));
  CHECK(stats_of(device).peak_live_bytes == 200 * MIB);
  OK(offmap_device_reset_peaks(device));
  CHECK(stats_of(device).peak_live_bytes == 100 * MIB);

  sem_post(&gate);
  OK(offmap_stream_alloc(other, 100 * MIB, &map, NULL));
  CHECK(shortage.calls == 0);
  OK(offmap_stream_alloc(other, 100 * MIB, &map, NULL));
  FAILS(OUT_OF_MEMORY, offmap_stream_alloc(other, 100 * MIB, &map, NULL));
  OK(offmap_device_on_out_of_memory(device, NULL, NULL));
  FAILS(OUT_OF_MEMORY, offmap_stream_alloc(other, 100 * MIB, &map, NULL));
  CHECK(shortage.calls == 2);
  OK(offmap_stream_close(stream));
  OK(offmap_stream_close(other));
  OK(offmap_device_close(device));
}

int main(void) {
  a_shortage_can_be_seen_and_cured();
  a_timed_wait_ends_with_the_work_or_without_it();
  pinned_memory_is_reused_only_after_its_copies();
  return 0;
}
