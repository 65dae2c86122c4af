/* What the files that define GOMP_OFFLOAD_* entry points have in common. */
#pragma once

#include <offmap.h>

#include "stock.h"

#define DECLARE(need, result, name, ...) result GOMP_OFFLOAD_##name(__VA_ARGS__);
WRAPPED_ENTRIES(DECLARE)
#undef DECLARE

/* Exports the function `name` as GOMP_OFFLOAD_name, but only if the condition holds, because
   libgomp behaves differently when an optional entry point exists. The export is an indirect
   function: dlsym runs the resolver, which may answer null. libgomp has called `version` by then. */
#define EXPORT_IF(condition, name)                                                         \
  static __typeof__(stock.name) resolve_##name(void) { return condition ? name : NULL; }   \
  __typeof__(name) GOMP_OFFLOAD_##name __attribute__((ifunc("resolve_" #name)))

static inline void leave_entry(char *unused) { (void)unused, offmap_exit_leave(); }

/* Marks the thread as inside the plugin until the enclosing block ends, so that exit waits for it. */
#define ENTER __attribute__((cleanup(leave_entry))) char entered = (offmap_exit_enter(), 0)

static inline bool exit_has_begun(void) { return offmap_exit_query(OFFMAP_EXIT_BEGUN); }
static inline bool other_thread_is_exiting(void) { return offmap_exit_query(OFFMAP_EXIT_BY_OTHER_THREAD); }
static inline bool is_forked_child(void) { return offmap_exit_query(OFFMAP_EXIT_FORKED); }
