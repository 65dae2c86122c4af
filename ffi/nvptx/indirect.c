/* The entry points that start a kernel are indirect functions, which Rust cannot declare on every
   processor. dlsym calls each one's resolver, and takes its answer as the address, or as "not found"
   if it is null. src/entry/launch.rs makes the choice. */

typedef void function(void);

#define INDIRECT(name)                                                       \
  function *offmap_resolve_##name(void);                                     \
  static function *resolve_##name(void) { return offmap_resolve_##name(); }  \
  function GOMP_OFFLOAD_##name __attribute__((ifunc("resolve_" #name)));

INDIRECT(run)
INDIRECT(async_run)
INDIRECT(openacc_exec)
INDIRECT(openacc_async_exec)
