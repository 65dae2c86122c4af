/* Linking, loading and unloading the PTX that GCC puts in a program. */
#include <pthread.h>
#include <stdlib.h>

#include "device.h"
#include "driver.h"

/* The layout of an nvptx image. */
struct image {
  const struct { const char *text; size_t bytes; } *objects;
  uint32_t object_count;
  const char *const *variables;
  uint32_t variable_count;
  const struct { const char *name; uint16_t dims[3]; } *kernels;
  uint32_t kernel_count;
};

struct range {
  uint64_t start, end;
};

static int link_and_load(const struct image *image, void **module) {
  void *linker, *code;
  size_t bytes;
  int result = cuLinkCreate_v2(0, NULL, NULL, &linker);
  if (result) return result;
  for (uint32_t i = 0; i < image->object_count && !result; i++)
    result = cuLinkAddData_v2(linker, INPUT_PTX, image->objects[i].text, image->objects[i].bytes, NULL, 0, NULL, NULL);
  if (!result) result = cuLinkComplete(linker, &code, &bytes);
  if (!result) result = cuModuleLoadData(module, code);
  cuLinkDestroy(linker);
  return result;
}

static int find_variable(struct module *module, const char *name, struct range *range) {
  uint64_t address;
  size_t bytes;
  int result = cuModuleGetGlobal_v2(&address, &bytes, module->code, name);
  if (!result) *range = (struct range){address, address + bytes};
  return result;
}

/* The table has an entry for each kernel, one for each variable, and one for the device's number.
   A kernel's `start` comes back at its launches. */
int GOMP_OFFLOAD_load_image(int index, unsigned version, const struct image *image, struct range **table) {
  (void)version;
  ENTER;
  struct device *device = &devices[index];
  if (!is_usable(device)) return -1;
  int count = image->kernel_count + image->variable_count + 1;
  struct range *entry = *table = GOMP_PLUGIN_malloc_cleared(count * sizeof *entry);
  struct module *module = GOMP_PLUGIN_malloc_cleared(sizeof *module + image->kernel_count * sizeof *module->kernels);
  int result = cuCtxSetCurrent(device->context);
  if (!result) result = link_and_load(image, &module->code);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, offmap_exit_register_again);
  for (uint32_t i = 0; i < image->kernel_count && !result; i++) {
    struct kernel *kernel = &module->kernels[i];
    *kernel = (struct kernel){.device = device, .name = image->kernels[i].name, .fixed_dims = image->kernels[i].dims};
    *entry++ = (struct range){(uintptr_t)kernel, (uintptr_t)kernel + 1};
    result = cuModuleGetFunction(&kernel->function, module->code, kernel->name);
    if (!result) result = cuFuncGetAttribute(&kernel->most_threads, MAX_THREADS_PER_BLOCK, kernel->function);
  }
  for (uint32_t i = 0; i < image->variable_count && !result; i++)
    result = find_variable(module, image->variables[i], entry++);
  /* libgomp exits after a failure, so nothing is undone. */
  if (!driver_succeeded(result, "load the image")) return -1;
  /* An image that never asks for the device's number has no such variable. */
  find_variable(module, "__gomp_device_num", entry);
  module->image = image;
  module->next = device->modules;
  device->modules = module;
  return count;
}

bool GOMP_OFFLOAD_unload_image(int index, unsigned version, const struct image *image) {
  (void)version;
  struct device *device = &devices[index];
  if (is_forked_child() || !device->open) return true;
  ENTER;
  offmap_exit_catch_up();
  /* At exit the wait keeps the deadline, and fini_device unloads what has finished. */
  if (exit_has_begun()) return offmap_device_drain(device->handle), true;
  offmap_status status = offmap_device_synchronize(device->handle);
  if (status) return waited(device, status);

  struct module **link = &device->modules;
  while (*link && (*link)->image != image) link = &(*link)->next;
  struct module *module = *link;
  if (!module) return true;
  *link = module->next;
  int result = cuCtxSetCurrent(device->context);
  if (!result) result = cuModuleUnload(module->code);
  free(module);
  return driver_succeeded(result, "unload the image");
}
