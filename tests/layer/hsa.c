/* A test double of the HSA runtime, so that GCC's real gcn plugin runs with no GPU.

   It has two agents that share 256 MiB. Each block is a mapping of its own, so that a use after
   free crashes. A kernel is its host version, run by the thread that rings the doorbell. The double
   finds that function in the output of `nm`, which must lie beside the program as PROGRAM.symbols.
   It has no global variables, and no kernel can fault.

   HSA_DOUBLE_KERNEL_MS delays each kernel. At the very end, the counts go to the file that
   HSA_DOUBLE_COUNTS names. */
#include <errno.h>
#include <hsa.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { AGENTS = 2, PAGE = 4096, CAPACITY = 256 << 20, PACKETS = 64 };
/* The blocks that the plugin allocates for itself are smaller than this, and are not counted. */
enum { LARGE = 1 << 20 };

static atomic_long allocs, frees, kernels, queues, held;

__attribute__((destructor)) static void write_counts(void) {
  const char *path = getenv("HSA_DOUBLE_COUNTS");
  FILE *file = path ? fopen(path, "w") : NULL;
  if (!file) return;
  fprintf(file, "allocs=%ld frees=%ld kernels=%ld queues=%ld\n", allocs, frees, kernels, queues);
  fclose(file);
}

#define ANSWER(type, answer) (*(type *)value = (answer), HSA_STATUS_SUCCESS)

/* Functions that have nothing to do here. The assembler name keeps them apart from their prototypes. */
#define SUCCEEDS(name)                   \
  int double_##name(void) __asm__(#name); \
  int double_##name(void) { return HSA_STATUS_SUCCESS; }
SUCCEEDS(hsa_init) SUCCEEDS(hsa_memory_assign_agent) SUCCEEDS(hsa_code_object_deserialize)
SUCCEEDS(hsa_executable_create) SUCCEEDS(hsa_executable_destroy) SUCCEEDS(hsa_executable_freeze)
SUCCEEDS(hsa_executable_load_code_object) SUCCEEDS(hsa_executable_iterate_symbols)
SUCCEEDS(hsa_executable_global_variable_define) SUCCEEDS(hsa_signal_create) SUCCEEDS(hsa_signal_destroy)

hsa_status_t hsa_status_string(hsa_status_t status, const char **value) { return ANSWER(const char *, "refused"); }
hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) { return ANSWER(uint16_t, 1); }

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
  for (uint64_t agent = 1; agent <= AGENTS; agent++) visit((hsa_agent_t){agent}, data);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
  switch (attribute) {
  case HSA_AGENT_INFO_NAME: return strcpy(value, "gfx906"), HSA_STATUS_SUCCESS;
  case HSA_AGENT_INFO_VENDOR_NAME: return strcpy(value, "AMD"), HSA_STATUS_SUCCESS;
  case HSA_AGENT_INFO_DEVICE: return ANSWER(uint32_t, HSA_DEVICE_TYPE_GPU);
  case HSA_AGENT_INFO_FEATURE: return ANSWER(uint32_t, HSA_AGENT_FEATURE_KERNEL_DISPATCH);
  case HSA_AGENT_INFO_QUEUE_TYPE: return ANSWER(uint32_t, HSA_QUEUE_TYPE_MULTI);
  case HSA_AGENT_INFO_QUEUE_MAX_SIZE: return ANSWER(uint32_t, PACKETS);
  /* The only other question is the number of compute units. */
  default: return ANSWER(uint32_t, 1);
  }
}

/* One region serves both for data and for kernel arguments. */
hsa_status_t hsa_agent_iterate_regions(hsa_agent_t agent, hsa_status_t (*visit)(hsa_region_t, void *), void *data) {
  return visit((hsa_region_t){1}, data);
}

hsa_status_t hsa_region_get_info(hsa_region_t region, hsa_region_info_t attribute, void *value) {
  switch (attribute) {
  case HSA_REGION_INFO_SEGMENT: return ANSWER(uint32_t, HSA_REGION_SEGMENT_GLOBAL);
  case HSA_REGION_INFO_SIZE: return ANSWER(size_t, CAPACITY);
  case HSA_REGION_INFO_GLOBAL_FLAGS:
    return ANSWER(uint32_t, HSA_REGION_GLOBAL_FLAG_KERNARG | HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED);
  default: return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  }
}

/* A block's size is kept in the page before it. */
hsa_status_t hsa_memory_allocate(hsa_region_t region, size_t bytes, void **value) {
  if (bytes >= LARGE && bytes > (size_t)(CAPACITY - held)) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  char *start = mmap(NULL, PAGE + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *(size_t *)start = bytes;
  if (bytes >= LARGE) {
    allocs++;
    held += bytes;
  }
  return ANSWER(void *, start + PAGE);
}

hsa_status_t hsa_memory_free(void *block) {
  char *start = (char *)block - PAGE;
  size_t bytes = *(size_t *)start;
  if (bytes >= LARGE) {
    frees++;
    held -= bytes;
  }
  return munmap(start, PAGE + bytes) ? HSA_STATUS_ERROR : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes) {
  memcpy(to, from, bytes);
  return HSA_STATUS_SUCCESS;
}

/* A kernel's symbol is NAME.kd. Its handle is the address of the host function NAME, or 0 for the
   image's constructor and destructor, which have none. */
hsa_status_t hsa_executable_get_symbol(hsa_executable_t executable, const char *module, const char *name,
                                       hsa_agent_t agent, int32_t convention, hsa_executable_symbol_t *symbol) {
  char path[4096], found[256];
  unsigned long address;
  const char *suffix = strstr(name, ".kd");
  if (!suffix) return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
  symbol->handle = 0;
  if (!strstr(name, "._omp_fn.")) return HSA_STATUS_SUCCESS;
  snprintf(path, sizeof path, "%s.symbols", program_invocation_name);
  FILE *symbols = fopen(path, "r");
  while (symbols && fscanf(symbols, "%lx %*c %255s", &address, found) == 2)
    if (strlen(found) == (size_t)(suffix - name) && !strncmp(found, name, suffix - name)) symbol->handle = address;
  if (symbols) fclose(symbols);
  return symbol->handle ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
}

/* The other questions are the sizes of a kernel's segments. */
hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t attribute,
                                            void *value) {
  return attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT ? ANSWER(uint64_t, symbol.handle) : ANSWER(uint32_t, 0);
}

struct queue {
  hsa_queue_t visible;
  _Atomic uint64_t written, read;
  hsa_kernel_dispatch_packet_t packets[PACKETS];
};

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                              uint32_t private_size, uint32_t group_size, hsa_queue_t **value) {
  struct queue *queue = calloc(1, sizeof *queue);
  queue->visible = (hsa_queue_t){.base_address = queue->packets, .size = PACKETS, .doorbell_signal = {(uintptr_t)queue}};
  queues++;
  return ANSWER(hsa_queue_t *, &queue->visible);
}

hsa_status_t hsa_queue_destroy(hsa_queue_t *queue) {
  free(queue);
  queues--;
  return HSA_STATUS_SUCCESS;
}

uint64_t hsa_queue_add_write_index_release(const hsa_queue_t *queue, uint64_t count) {
  return atomic_fetch_add(&((struct queue *)queue)->written, count);
}

uint64_t hsa_queue_load_read_index_acquire(const hsa_queue_t *queue) { return ((struct queue *)queue)->read; }

/* The plugin makes a releasing store only to a doorbell. The kernel has ended when this returns. */
void hsa_signal_store_release(hsa_signal_t doorbell, hsa_signal_value_t index) {
  struct queue *queue = (struct queue *)doorbell.handle;
  hsa_kernel_dispatch_packet_t packet = queue->packets[index % PACKETS];
  const char *delay = getenv("HSA_DOUBLE_KERNEL_MS");
  queue->read++;
  if (!packet.kernel_object) return;
  if (delay) usleep(atoi(delay) * 1000);
  ((void (*)(void *))packet.kernel_object)(*(void **)packet.kernarg_address);
  kernels++;
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {}
hsa_signal_value_t hsa_signal_load_acquire(hsa_signal_t signal) { return 0; }

hsa_signal_value_t hsa_signal_wait_acquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                           hsa_signal_value_t compared, uint64_t timeout, hsa_wait_state_t state) {
  return 0;
}
