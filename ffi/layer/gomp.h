/* The functions that libgomp offers to its plugins. They are looked up at run time, so that one
   binary serves libgomp 12 to 16. */
#pragma once

#include <stdbool.h>

extern struct gomp {
  /* The version of the plugin interface: 1 in libgomp 12, 2 in 13, and 3 from 14. */
  unsigned version;
  /* The release is before 12, or it is 17 or later, whose launches take other parameters. */
  bool is_unknown;
  /* The path of libgomp's own file, or null if no libgomp is loaded. */
  const char *path;
  void (*error)(const char *format, ...) __attribute__((format(printf, 1, 2)));
  void *(*goacc_thread)(void);
  void (*goacc_profiling_dispatch)(void *profile, void *event, void *api);
} gomp;

/* Fills in `gomp`. */
void gomp_find(void);
