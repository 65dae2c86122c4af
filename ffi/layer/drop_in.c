/* The drop-in is the layer's code linked into one of GCC's plugins, in place of layer.c.

   offmap-drop-in.h has renamed that plugin's entry points to offmap_stock_*, and this file collects
   them. The entry points that the header does not rename reach libgomp as they are. */
#include <pthread.h>
#include <string.h>

#include "entry.h"
#include "gomp.h"
#include "stock.h"

/* Each is weak, because which ones exist depends on the plugin and on its release. */
#define DECLARE(need, result, name, ...) result offmap_stock_##name(__VA_ARGS__) __attribute__((weak));
WRAPPED_ENTRIES(DECLARE)

const char *GOMP_OFFLOAD_get_name(void);

static void collect_stock_plugin(void) {
  gomp_find();
  stock.wrapper = "drop-in";
  stock.is_gcn = !strcmp(GOMP_OFFLOAD_get_name(), "gcn");
#define COLLECT(need, result, name, ...) stock.name = offmap_stock_##name;
  WRAPPED_ENTRIES(COLLECT)
}

/* libgomp calls this before it looks for any other entry point, and refuses a plugin of version 0. */
unsigned GOMP_OFFLOAD_version(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, collect_stock_plugin);
  if (gomp.is_unknown) return gomp.error("offmap: the drop-in serves only GCC 12 to 16"), 0;
  return stock.version();
}
