#include "gomp.h"

#include <dlfcn.h>
#include <err.h>
#include <stddef.h>

struct gomp gomp;

void gomp_find(void) {
  /* The lookups need a handle, because libgomp may have been loaded outside the global scope. */
  void *library = dlopen("libgomp.so.1", RTLD_NOLOAD | RTLD_LAZY);
  void *error = dlsym(library, "GOMP_PLUGIN_error");
  Dl_info found;
  gomp.path = error && dladdr(error, &found) ? found.dli_fname : NULL;
  gomp.error = error ? error : (void *)warnx;
  gomp.goacc_thread = dlsym(library, "GOMP_PLUGIN_goacc_thread");
  gomp.goacc_profiling_dispatch = dlsym(library, "GOMP_PLUGIN_goacc_profiling_dispatch");
  /* libgomp 13 was the first to export the one symbol, and libgomp 14 the other. */
  gomp.version = 1 + !!dlsym(library, "GOMP_PLUGIN_target_rev") +
                 !!dlsym(library, "GOMP_target_map_indirect_ptr");
  /* These two came with libgomp 12 and 17. */
  gomp.is_unknown = error && (!dlsym(library, "GOMP_teams4") || dlsym(library, "omp_get_supported_teams_dim"));
}
