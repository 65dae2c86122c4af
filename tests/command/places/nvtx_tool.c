/* Attaches itself as Nsight Systems does, and prints each range.  */
#include <stddef.h>
#include <stdio.h>

typedef void (*function)(void);
struct callbacks {
  size_t size;
  int (*module_table)(int module, function ***table, unsigned *size);
};
enum { CALLBACKS_TABLE = 1, CORE_MODULE = 1, RANGE_PUSH_A = 9, RANGE_POP = 11 };

static int push(const char *name) { return printf("push %s\n", name); }
static int pop(void) { return puts("pop"); }

int InitializeInjectionNvtx2(const void *(*export_table)(unsigned)) {
  const struct callbacks *callbacks = export_table(CALLBACKS_TABLE);
  function **table;
  unsigned size;
  if (!callbacks->module_table(CORE_MODULE, &table, &size) || size <= RANGE_POP) return 0;
  *table[RANGE_PUSH_A] = (function)push;
  *table[RANGE_POP] = (function)pop;
  return 1;
}
