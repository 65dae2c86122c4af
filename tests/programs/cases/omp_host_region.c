/* A `nowait` region with no device code completes, although its library is loaded after the plugin.

   flags: -fopenmp
   library: host_region.c
   stock: passes
   stderr?: offmap: .*holds no offload image.*
*/
#include <dlfcn.h>
#include "case.h"

int main(void) {
  int value = 0;
  download_later(&value, 7, 0);
  wait_for_tasks();
  int (*run)(void) = dlsym(dlopen("./libhost_region.so", RTLD_NOW), "run_host_region");
  CHECK(value == 7 && run && run() == 1);
  return 0;
}
