#include "loaded.h"

#include <link.h>
#include <string.h>

#define FOR_EACH_SEGMENT(segment, object, type)                                                      \
  for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) \
    if (segment->p_type == type)

static bool contains(ElfW(Addr) start, size_t bytes, const char *text) {
  return bytes && memmem((void *)start, bytes, text, strlen(text));
}

static int lacks_gcn_code(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  ElfW(Addr) names = 0, bytes = 0;
  FOR_EACH_SEGMENT(segment, object, PT_DYNAMIC)
    for (const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++) {
      if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
      if (entry->d_tag == DT_STRSZ) bytes = entry->d_un.d_val;
    }
  /* The loader does not relocate a dynamic section that is read-only, such as the vDSO's. */
  if (names < object->dlpi_addr) names += object->dlpi_addr;
  /* libgomp itself has the first name too, and is told apart by the second. */
  if (!contains(names, bytes, "GOMP_target_ext") || contains(names, bytes, "GOMP_PLUGIN_")) return false;
  /* The metadata of every gcn image has keys that start with this word. */
  FOR_EACH_SEGMENT(segment, object, PT_LOAD)
    if (contains(object->dlpi_addr + segment->p_vaddr, segment->p_filesz, "amdhsa.")) return false;
  return true;
}

bool loaded_has_regions_without_gcn_code(void) { return dl_iterate_phdr(lacks_gcn_code, NULL); }
