#include "profile.h"

#include "gomp.h"
#include "stock.h"

/* The parts of libgomp's record of a thread that plugins use. `profile` is null unless a tool is
   listening. It points to the number of the current event, and `api` to that of the device's API. */
struct acc_thread {
  char before[32];
  int *profile, *api;
};

/* The acc_data_event_info of the OpenACC specification. */
struct data_event {
  int event, valid_bytes, parent_construct, implicit;
  void *tool_info;
  const char *variable;
  size_t bytes;
  const void *host, *device;
};

enum { EVENT_ALLOC = 8, EVENT_FREE = 9, API_CUDA = 1, API_OTHER = 4 };

static struct acc_thread *profiled_thread(void) {
  struct acc_thread *thread = gomp.goacc_thread ? gomp.goacc_thread() : NULL;
  return thread && thread->profile ? thread : NULL;
}

static void dispatch(int event, void *block, size_t bytes) {
  struct acc_thread *thread = profiled_thread();
  if (!thread) return;
  struct data_event data = {
      .event = event, .valid_bytes = sizeof data, .implicit = 1, .bytes = bytes, .device = block};
  *thread->profile = event;
  *thread->api = stock.is_gcn ? API_OTHER : API_CUDA;
  gomp.goacc_profiling_dispatch(thread->profile, &data, thread->api);
}

void profile_alloc(void *block, size_t bytes) { dispatch(EVENT_ALLOC, block, bytes); }

/* Each stock plugin has its own value for the size of a freed block. */
void profile_free(void *block) { dispatch(EVENT_FREE, block, stock.is_gcn ? 0 : SIZE_MAX); }

void *profile_hidden_alloc(int index, size_t bytes) {
  struct acc_thread *thread = profiled_thread();
  if (!thread) return stock.alloc(index, bytes);
  int *profile = thread->profile;
  thread->profile = NULL;
  void *block = stock.alloc(index, bytes);
  thread->profile = profile;
  return block;
}

bool profile_hidden_free(int index, void *block) {
  struct acc_thread *thread = profiled_thread();
  if (!thread) return stock.free(index, block);
  int *profile = thread->profile;
  thread->profile = NULL;
  bool freed = stock.free(index, block);
  thread->profile = profile;
  return freed;
}
