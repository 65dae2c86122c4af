/* The stock plugin: the plugin of GCC's that loads the images and launches the kernels. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct address_range {
  uintptr_t start, end;
};

/* This stands for libgomp's union of a number and a string, which is returned as one word. */
typedef uintptr_t property;
enum { PROPERTY_MEMORY = 1, PROPERTY_FREE_MEMORY = 2, PROPERTY_NAME = 0x10001 };

/* Which plugins must have an entry point. OPENMP and OPENACC are libgomp's capability bits. */
enum { OPTIONAL = 0, OPENMP = 1 << 2, OPENACC = 1 << 3, ALWAYS = 1 << 30 };

/* The parameters that all OpenACC launches have, and those that all copies have. */
#define OPENACC_LAUNCH void *kernel, size_t count, void **hosts, void **targets, unsigned *dims, void *opaque
#define COPY int index, void *to, const void *from, size_t bytes

/* The entry points that the layer replaces with its own. Older releases of libgomp pass fewer
   arguments to get_num_devices and load_image, and the layer hands the rest on unread.
   offmap-drop-in.h has a line for each. */
#define WRAPPED_ENTRIES(X)                                                                       \
  X(ALWAYS, unsigned, version, void)                                                             \
  X(ALWAYS, int, get_num_devices, unsigned requirements)                                         \
  X(ALWAYS, bool, init_device, int index)                                                        \
  X(ALWAYS, bool, fini_device, int index)                                                        \
  X(ALWAYS, int, load_image, int index, unsigned version, const void *image,                     \
    struct address_range **table, void *reverse, void *indirect)                                 \
  X(ALWAYS, bool, unload_image, int index, unsigned version, const void *image)                  \
  X(ALWAYS, void *, alloc, int index, size_t bytes)                                              \
  X(ALWAYS, bool, free, int index, void *block)                                                  \
  X(ALWAYS, bool, host2dev, COPY)                                                                \
  X(ALWAYS, bool, dev2host, COPY)                                                                \
  X(OPENMP, bool, dev2dev, COPY)                                                                 \
  X(OPENMP, void, run, int index, void *kernel, void *variables, void **arguments)               \
  X(OPTIONAL, void, async_run, int index, void *kernel, void *variables, void **arguments,       \
    void *task)                                                                                  \
  X(OPENACC, void, openacc_exec, OPENACC_LAUNCH)                                                 \
  X(OPENACC, void, openacc_async_exec, OPENACC_LAUNCH, void *queue)                              \
  X(OPENACC, void *, openacc_create_thread_data, int index)                                      \
  X(OPENACC, property, openacc_get_property, int index, int which)                               \
  X(OPENACC, void *, openacc_async_construct, int index)                                         \
  X(OPENACC, bool, openacc_async_destruct, void *queue)                                          \
  X(OPENACC, int, openacc_async_test, void *queue)                                               \
  X(OPENACC, bool, openacc_async_synchronize, void *queue)                                       \
  X(OPENACC, bool, openacc_async_serialize, void *earlier, void *later)                          \
  X(OPENACC, void, openacc_async_queue_callback, void *queue, void (*function)(void *),          \
    void *data)                                                                                  \
  X(OPENACC, bool, openacc_async_host2dev, COPY, void *queue)                                    \
  X(OPENACC, bool, openacc_async_dev2host, COPY, void *queue)                                    \
  X(OPTIONAL, bool, openacc_async_dev2dev, COPY, void *queue)                                    \
  X(OPTIONAL, void *, openacc_cuda_get_stream, void *queue)                                      \
  X(OPTIONAL, int, openacc_cuda_set_stream, void *queue, void *stream)

/* The stock plugin's own versions of those entry points. All are null if there is no such plugin. */
extern struct stock {
  /* The plugin is the one for AMD GPUs. Otherwise it is nvptx. */
  bool is_gcn;
  /* What wraps it, "layer" or "drop-in". Reports give this as the back end. */
  const char *wrapper;
#define FIELD(need, result, name, ...) result (*name)(__VA_ARGS__);
  WRAPPED_ENTRIES(FIELD)
#undef FIELD
} stock;
