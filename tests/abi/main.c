/* Usage: main PLUGIN
   Drives the plugin as the release of libgomp that it is linked with would.  */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

enum { UNIFIED_ADDRESS = 0x10, SHARED_MEMORY = 0x20, REVERSE_OFFLOAD = 0x80, SELF_MAPS = 0x400 };

static void *plugin;
bool on_cuda;

void fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: expected %s; last error: %s\n", file, line, condition, fake_last_error());
  _Exit(1);
}

void *entry_point(const char *name) {
  void *function = dlsym(plugin, name);
  if (!function) fail(__FILE__, __LINE__, name);
  return function;
}

void *on_device(const void *contents, size_t bytes) {
  void *block = CALL(void *, alloc, DEVICE, bytes);
  EXPECT(block && CALL(bool, host2dev, DEVICE, block, contents, bytes));
  return block;
}

void release(void *block) { EXPECT(CALL(bool, free, DEVICE, block)); }

static int devices_with(unsigned requirements) { return CALL(int, get_num_devices, requirements); }

static void count_devices(int gcc) {
  EXPECT(devices_with(0) == 1 && devices_with(UNIFIED_ADDRESS) == 1);
  EXPECT(devices_with(1 << 20) == (gcc == 12 ? 1 : -1));
  EXPECT(devices_with(REVERSE_OFFLOAD) == (gcc == 12 || on_cuda ? 1 : -1));
}

/* GCC 17 passes no requirements, and asks what a device can do.  */
static void ask_capabilities(void) {
  enum { SHARES_MEMORY = 1, HAS_UNIFIED_ADDRESS = 0x20, HAS_REVERSE_OFFLOAD = 0x40, LOW_LATENCY = 4, ACCESS_ALL = 7 };
  EXPECT(devices_with(~0u) == 1);
  EXPECT(CALL(int, get_dev_caps, DEVICE) == (HAS_UNIFIED_ADDRESS | (on_cuda ? HAS_REVERSE_OFFLOAD : SHARES_MEMORY)));
  EXPECT(CALL(int, supported_teams_dim, DEVICE, 0) > 1 && CALL(int, supported_teams_dim, DEVICE, 1) == 1);
  EXPECT(CALL(int, supported_threads_dim, DEVICE, 0) >= 32 && CALL(int, supported_threads_dim, DEVICE, 1) == 1);
  EXPECT(CALL(int, memspace_validate, (size_t)0, ACCESS_ALL) && !CALL(int, memspace_validate, (size_t)LOW_LATENCY, ACCESS_ALL));
}

/* Once accepted this holds for the process.  The double cannot reach pageable memory.  */
static void require_shared_memory(int gcc) {
  int expected = gcc == 12 || (gcc >= 15 && !on_cuda) ? 1 : -1;
  EXPECT(devices_with(SHARED_MEMORY) == expected && devices_with(SELF_MAPS) == expected);
  if (gcc >= 16) EXPECT(CALL(int, is_accessible_ptr, DEVICE, &gcc, sizeof gcc) == !on_cuda);
}

static void name_device(void) {
  const char *uid = CALL(const char *, get_uid, DEVICE);
  EXPECT(on_cuda ? uid && !strncmp(uid, "GPU-", 4) && strlen(uid) == 39 : !uid);
}

static void fill_and_copy(void) {
  char text[] = "abcdef", *first = on_device(text, sizeof text), *second = on_device(text, sizeof text);
  void *queue = CALL(void *, openacc_async_construct, DEVICE);
  EXPECT(CALL(bool, memset, DEVICE, first + 1, 'x', (size_t)2));
  EXPECT(CALL(bool, openacc_async_dev2dev, DEVICE, second + 2, first, (size_t)4, queue));
  EXPECT(CALL(bool, openacc_async_synchronize, queue));
  EXPECT(CALL(bool, dev2host, DEVICE, text, second, sizeof text) && !strcmp(text, "abaxxd"));
  release(first);
  release(second);
}

int main(int argc, char **argv) {
  int gcc = fake_release();
  EXPECT(argc == 2 && (plugin = dlopen(argv[1], RTLD_LAZY)));
  on_cuda = !strcmp(getenv("OFFMAP_DEVICE"), "cuda");

  bool is_served = 12 <= gcc && gcc <= 17;
  EXPECT(CALL(unsigned, version) == (!is_served ? 0 : gcc == 12 ? 1 : gcc == 13 ? 2 : gcc < 17 ? 3 : 4));
  if (!is_served) return 0;

  if (gcc < 17) count_devices(gcc);
  EXPECT(CALL(bool, init_device, DEVICE));
  fake_thread_data = CALL(void *, openacc_create_thread_data, DEVICE);
  for (int compiler = 12; compiler <= gcc; compiler++) use_image(compiler, false);
  refuse_unknown_images();
  if (gcc >= 13 && on_cuda) use_image(gcc, true);
  if (gcc >= 14) copy_rectangles();
  if (gcc >= 15) name_device(), use_interop();
  if (gcc >= 16) fill_and_copy(), share_memory();
  gcc < 17 ? require_shared_memory(gcc) : ask_capabilities();
  finish_with_image(gcc);
}
