/* Shows that a device ran a program, without turning on offmap's report or changing any setting.

   libgomp falls back to the host in silence, so a test must prove that a plugin was used. Loaded
   through LD_AUDIT (see rtld-audit(7)), this library is told of each function that libgomp looks
   up in a plugin, and wraps those that start a device or launch a kernel. The first call of each
   appends "start PLUGIN" or "launch PLUGIN" to the file $WITNESS_FILE. It works with any plugin
   of libgomp's, and with no other runtime. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Every wrapped function takes at most seven arguments, all of them integers or pointers. */
typedef long entry_point(long, long, long, long, long, long, long);

static const struct {
  const char *symbol, *event;
} watched[] = {
    {"GOMP_OFFLOAD_init_device", "start "},
    {"GOMP_OFFLOAD_run", "launch "},
    {"GOMP_OFFLOAD_async_run", "launch "},
    {"GOMP_OFFLOAD_openacc_exec", "launch "},
    {"GOMP_OFFLOAD_openacc_async_exec", "launch "},
};

/* One for each watched function of two plugins, which is as many as libgomp loads. */
#define SLOTS(each) each(0) each(1) each(2) each(3) each(4) each(5) each(6) each(7) each(8) each(9)
static struct slot {
  entry_point *real;
  const char *event, *plugin;
  atomic_bool called;
} slots[10];
static size_t slots_used;
static const char *path;

static void note(struct slot *slot) {
  if (slot->called || atomic_exchange(&slot->called, 1)) return;
  struct iovec line[] = {{(char *)slot->event, strlen(slot->event)},
                         {(char *)slot->plugin, strlen(slot->plugin)},
                         {"\n", 1}};
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || writev(file, line, 3) < 0) abort();
  close(file);
}

#define WRAPPER(n)                                                               \
  static long wrapper##n(long a, long b, long c, long d, long e, long f, long g) { \
    note(&slots[n]);                                                             \
    return slots[n].real(a, b, c, d, e, f, g);                                   \
  }
#define ADDRESS(n) wrapper##n,
SLOTS(WRAPPER)
static entry_point *const wrappers[] = {SLOTS(ADDRESS)};

unsigned la_version(unsigned version) {
  path = getenv("WITNESS_FILE");
  return path ? version : 0;
}

unsigned la_objopen(struct link_map *object, Lmid_t list, uintptr_t *cookie) {
  (void)list;
  *cookie = (uintptr_t)object->l_name;
  return strstr(object->l_name, "/libgomp.so") ? LA_FLG_BINDFROM : 0;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *user, uintptr_t *owner,
                       unsigned *flags, const char *name) {
  (void)index, (void)user, (void)flags;
  /* A plugin can withhold an optional function by resolving it to null. */
  if (!symbol->st_value) return 0;
  for (size_t i = 0; i < sizeof watched / sizeof *watched; i++)
    if (!strcmp(name, watched[i].symbol) && slots_used < sizeof slots / sizeof *slots) {
      slots[slots_used] = (struct slot){(entry_point *)symbol->st_value, watched[i].event,
                                        (const char *)*owner, 0};
      return (uintptr_t)wrappers[slots_used++];
    }
  return symbol->st_value;
}
