/* After the program maps and unmaps 80% of the card, another library can have that memory.
   The cache also decays beside that library's graph capture, and leaves it valid. */
#include <cuda_runtime_api.h>
#include <openacc.h>
#include <sys/mman.h>
#include <unistd.h>
#include "expect.h"

static size_t property(acc_device_property_t which) { return acc_get_property(0, acc_device_nvidia, which); }

static void map_then_allocate(size_t pieces, int queue) {
#pragma acc parallel
  ;
  size_t card = property(acc_property_memory), free_before = property(acc_property_free_memory);
  size_t piece = card / 10 * 8 / pieces, most = piece * pieces, slack = card / 100;
  EXPECT(free_before > most, "other programs hold %zu of %zu bytes", card - free_before, card);
  char *host = mmap(NULL, most, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT(host != MAP_FAILED, "no room for %zu bytes of addresses", most);

  for (char *p = host; p < host + most; p += piece) {
    acc_create_async(p, piece, queue);
#pragma acc parallel num_gangs(1) present(p[0:piece]) async(queue)
    p[0] = p[piece - 1] = 1;
  }
  size_t free_mapped = property(acc_property_free_memory);
  EXPECT(free_mapped <= free_before - most + slack, "%zu bytes free while mapped, %zu before", free_mapped, free_before);
  for (char *p = host; p < host + most; p += piece) acc_delete_async(p, piece, queue);
  acc_wait_all();

  /* Allocate first, so that asking about free memory cannot be what empties the cache. */
  void *theirs;
  SUCCEED(cudaMalloc(&theirs, most));
  SUCCEED(cudaFree(theirs));
  size_t free_after = property(acc_property_free_memory);
  EXPECT(free_after + slack >= free_before, "%zu bytes free after unmapping, %zu before", free_after, free_before);
  munmap(host, most);
}

static void one_block(void) { map_then_allocate(1, acc_async_sync); }
static void many_blocks(void) { map_then_allocate(100, acc_async_sync); }
static void many_blocks_on_a_queue(void) { map_then_allocate(100, 1); }

static void decay_during_a_capture(void) {
  size_t bytes = 1 << 30, cached, decayed, total;
  cudaStream_t stream;
  cudaGraph_t graph;
  void *theirs;
  acc_init(acc_device_nvidia);
  SUCCEED(cudaMalloc(&theirs, 4));
  SUCCEED(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  acc_free(acc_malloc(bytes));
  SUCCEED(cudaMemGetInfo(&cached, &total));
  SUCCEED(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  SUCCEED(cudaMemsetAsync(theirs, 1, 4, stream));
  usleep(1300000);
  SUCCEED(cudaStreamEndCapture(stream, &graph));
  SUCCEED(cudaMemGetInfo(&decayed, &total));
  EXPECT(decayed >= cached + bytes, "%zu bytes are free, and %zu were with the cache full", decayed, cached);
}

MAIN(CASE(decay_during_a_capture), CASE(one_block), CASE(many_blocks), CASE(many_blocks_on_a_queue))
