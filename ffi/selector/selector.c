/* The selector is the plugin that libgomp finds when the user has named no device. It stands for
   offmap's plugin of the same name, in the folder above its own. If that one declines, because it does
   not know this libgomp, the selector stands for GCC's own plugin, which is beside libgomp. So a site
   can load offmap for every job, whichever compiler built it.

   Each entry point is an indirect function: dlsym calls it, and gives libgomp the chosen plugin's
   own function, or null. No later call passes through here, and no parameter list matters. The names do
   matter: a libgomp that requires one which is not listed refuses the selector, and says so. */
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define FILE_NAME "libgomp-plugin-" PLUGIN_NAME ".so.1"

/* Every entry point of GCC 9 to 17. */
#define ENTRY_POINTS(X)                                                                            \
  X(version) X(get_name) X(get_type) X(get_caps) X(get_dev_caps) X(get_num_devices) X(get_uid)     \
  X(get_numa_node) X(supported_teams_dim) X(supported_threads_dim) X(init_device) X(fini_device)   \
  X(load_image) X(unload_image) X(alloc) X(free) X(managed_alloc) X(managed_free)                  \
  X(page_locked_host_alloc) X(page_locked_host_free) X(is_accessible_ptr) X(memspace_validate)     \
  X(host2dev) X(dev2host) X(dev2dev) X(memcpy2d) X(memcpy3d) X(memset) X(can_run) X(run)           \
  X(async_run) X(session_size) X(session_start) X(session_allocate_target_var_table)               \
  X(session_set_target_var_table) X(interop) X(get_interop_int) X(get_interop_ptr)                 \
  X(get_interop_str) X(get_interop_type_desc) X(openacc_exec) X(openacc_async_exec)                \
  X(openacc_create_thread_data) X(openacc_destroy_thread_data) X(openacc_get_property)             \
  X(openacc_async_construct) X(openacc_async_destruct) X(openacc_async_test)                       \
  X(openacc_async_synchronize) X(openacc_async_serialize) X(openacc_async_queue_callback)          \
  X(openacc_async_host2dev) X(openacc_async_dev2host) X(openacc_async_dev2dev)                     \
  X(openacc_cuda_get_current_device) X(openacc_cuda_get_current_context)                           \
  X(openacc_cuda_get_stream) X(openacc_cuda_set_stream) X(openacc_register_async_cleanup)          \
  X(openacc_async_test_all) X(openacc_async_wait) X(openacc_async_wait_async)                      \
  X(openacc_async_wait_all) X(openacc_async_wait_all_async) X(openacc_async_set_async)

/* Opens `relative`, starting from the folder of the library that holds `address`. */
static void *open_beside(const void *address, const char *relative) {
  Dl_info library;
  char path[PATH_MAX];
  const char *slash = dladdr(address, &library) ? strrchr(library.dli_fname, '/') : NULL;
  if (!slash) return NULL;
  snprintf(path, sizeof path, "%.*s/%s", (int)(slash - library.dli_fname), library.dli_fname, relative);
  return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static void *choose(void) {
  void *ours = open_beside(FILE_NAME, "../" FILE_NAME);
  bool (*declines)(void) = ours ? dlsym(ours, "GOMP_OFFLOAD_offmap_declines") : NULL;
  if (ours && !(declines && declines())) return ours;
  /* A program that has libgomp linked in has not loaded this one, but GCC's plugin would. */
  void *libgomp = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_LOCAL);
  return libgomp ? open_beside(dlsym(libgomp, "GOMP_PLUGIN_error"), FILE_NAME) : NULL;
}

static void *chosen;

/* The choice is made while libgomp opens this file, and not in a resolver, which must not load libraries. */
__attribute__((constructor)) static void load(void) { chosen = choose(); }

#define EXPORT(name)                                                                               \
  static void (*resolve_##name(void))(void) { return chosen ? dlsym(chosen, "GOMP_OFFLOAD_" #name) : NULL; } \
  void GOMP_OFFLOAD_##name(void) __attribute__((ifunc("resolve_" #name)));
ENTRY_POINTS(EXPORT)
