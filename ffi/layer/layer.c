/* The layer is a libgomp plugin that wraps one of GCC's own. It leaves images and launches to that
   plugin, and has offmap take over allocation, queue tracking and fini.

   This file finds the plugin to wrap, and passes on the entry points that the layer leaves alone.
   It is compiled once for each PLUGIN_NAME. With nothing to wrap, the layer has no devices. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "entry.h"
#include "gomp.h"
#include "stock.h"

enum { TYPE_NVPTX = 5, TYPE_GCN = 8 };

/* libgomp gets the stock plugin's own functions for these, if it has them. */
#define FORWARDED_ENTRIES(X)                                                                       \
  X(openacc_cuda_get_current_device) X(openacc_cuda_get_current_context)                           \
  X(openacc_destroy_thread_data) X(can_run) X(memcpy2d) X(memcpy3d) X(memset) X(get_uid)           \
  X(interop) X(get_interop_int) X(get_interop_ptr) X(get_interop_str) X(get_interop_type_desc)     \
  X(managed_alloc) X(managed_free) X(is_accessible_ptr)                                            \
  X(page_locked_host_alloc) X(page_locked_host_free)

#define FORWARD(name)                                                    \
  static void (*stock_##name)(void);                                     \
  static void (*resolve_##name(void))(void) { return stock_##name; }     \
  void GOMP_OFFLOAD_##name(void) __attribute__((ifunc("resolve_" #name)));
FORWARDED_ENTRIES(FORWARD)

static unsigned capabilities;

/* Wraps the plugin at `path` if it has this layer's name. Returns why it cannot be used, or null. */
static const char *try_plugin(const char *path) {
  /* The stock plugins call their own entry points, and must not find the layer's. */
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) return dlerror();
  if (dlsym(library, "offmap_version")) return "that is the layer itself; name GCC's own plugin";
  const char *(*get_name)(void) = dlsym(library, "GOMP_OFFLOAD_get_name");
  unsigned (*get_caps)(void) = dlsym(library, "GOMP_OFFLOAD_get_caps");
  if (!get_name || !get_caps) return "not a libgomp plugin: it has no name or no capabilities";
  /* Left open, the other plugin would be what libgomp gets when it asks for the layer of that name. */
  if (strcmp(get_name(), PLUGIN_NAME) != 0) return dlclose(library), NULL;

  /* In a plugin built with the drop-in, GCC's own entry points are those with the other prefix. */
  bool is_drop_in = dlsym(library, "offmap_stock_version");
  struct stock found = stock;
#define FIND(need, result, name, ...)                                                             \
  found.name = dlsym(library, is_drop_in ? "offmap_stock_" #name : "GOMP_OFFLOAD_" #name);        \
  if (!found.name && (need & (get_caps() | ALWAYS))) return "not a libgomp plugin: it has no GOMP_OFFLOAD_" #name;
  WRAPPED_ENTRIES(FIND)
#define FIND_FORWARDED(name) stock_##name = dlsym(library, "GOMP_OFFLOAD_" #name);
  FORWARDED_ENTRIES(FIND_FORWARDED)
  stock = found;
  capabilities = get_caps();
  return NULL;
}

/* A plugin that the user named must work, because falling back to the host would hide the mistake. */
static void try_named_plugin(const char *name) {
  char path[PATH_MAX];
  /* Given a bare name, dlopen would search the library path and find the layer. */
  snprintf(path, sizeof path, "%s%s", strchr(name, '/') ? "" : "./", name);
  const char *why = try_plugin(path);
  if (!why) return;
  gomp.error("offmap: OFFMAP_LAYER_PLUGIN=\"%s\": %s", name, why);
  exit(EXIT_FAILURE);
}

/* A failure here is silent, as libgomp is about a plugin that it cannot open. */
static void try_plugin_beside_libgomp(void) {
  char path[PATH_MAX];
  const char *slash = gomp.path ? strrchr(gomp.path, '/') : NULL;
  if (!slash) return;
  snprintf(path, sizeof path, "%.*s/libgomp-plugin-" PLUGIN_NAME ".so.1", (int)(slash - gomp.path), gomp.path);
  try_plugin(path);
}

static void find_stock_plugin(void) {
  const char *name = getenv("OFFMAP_LAYER_PLUGIN");
  gomp_find();
  stock.wrapper = "layer";
  stock.is_gcn = !strcmp(PLUGIN_NAME, "gcn");
  if (gomp.is_unknown) return;
  if (name && *name) try_named_plugin(name);
  if (!stock.version) try_plugin_beside_libgomp();
}

static bool is_first_rank(void) {
  const char *names[] = {"OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    const char *rank = getenv(names[i]);
    if (rank) return !atoi(rank);
  }
  return true;
}

/* The selector asks this before it stands for the layer. In a job, one layer of one rank says so. */
bool GOMP_OFFLOAD_offmap_declines(void) {
  gomp_find();
  if (gomp.is_unknown && !strcmp(PLUGIN_NAME, "gcn") && is_first_rank())
    fputs("offmap: the layer serves GCC 12 to 16, so the program stays on GCC's own plugin\n", stderr);
  return gomp.is_unknown;
}

/* libgomp calls this before it looks for any other entry point, and refuses a plugin of version 0. */
unsigned GOMP_OFFLOAD_version(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_stock_plugin);
  if (gomp.is_unknown) return gomp.error("offmap: the " PLUGIN_NAME " layer serves only GCC 12 to 16"), 0;
  return stock.version ? stock.version() : gomp.version;
}

const char *GOMP_OFFLOAD_get_name(void) { return PLUGIN_NAME; }
int GOMP_OFFLOAD_get_type(void) { return stock.is_gcn ? TYPE_GCN : TYPE_NVPTX; }
unsigned GOMP_OFFLOAD_get_caps(void) { return capabilities; }
