/* Tells whether a signal has interrupted the loader, or the C library outside a system call. An `exit`
   from there can hang or crash in the C library itself, whatever the plugin. This is for x86-64. */
#include <execinfo.h>
#include <link.h>
#include <string.h>
#include <ucontext.h>

static struct code {
  const char *name, *start;
  size_t size;
} c_library = {.name = "/libc.so"}, loader = {.name = "/ld-linux"};

static int find_code(struct dl_phdr_info *object, size_t unused, void *wanted) {
  struct code *code = wanted;
  (void)unused;
  for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, code->name); i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
      code->start = (char *)object->dlpi_addr + segment->p_vaddr, code->size = segment->p_memsz;
  }
  return 0;
}

static int holds(struct code code, const char *address) { return address >= code.start && address < code.start + code.size; }

static void find_the_c_library(void) {
  dl_iterate_phdr(find_code, &c_library);
  dl_iterate_phdr(find_code, &loader);
  /* The first call loads the unwinder, which a signal handler must not do. */
  backtrace(&(void *){NULL}, 1);
}

static int interrupted_the_c_library(ucontext_t *context) {
  static const char system_call[2] = {0x0f, 0x05};
  const char *at = (char *)context->uc_mcontext.gregs[REG_RIP];
  void *frames[64];
  for (int i = backtrace(frames, 64); i--;)
    if (holds(loader, frames[i])) return 1;
  return holds(c_library, at) && memcmp(at, system_call, 2) && memcmp(at - 2, system_call, 2);
}
