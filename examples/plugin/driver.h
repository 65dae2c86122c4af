/* The parts of the CUDA driver API that the plugin uses, so that it builds without CUDA's headers.
   Each function returns 0 or an error code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MULTIPROCESSOR_COUNT = 16, MAX_THREADS_PER_BLOCK = 0, INPUT_PTX = 1 };

int cuInit(unsigned flags);
int cuGetErrorString(int error, const char **text);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetName(char *name, int size, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuCtxDestroy_v2(void *context);
int cuCtxSetCurrent(void *context);
int cuLinkCreate_v2(unsigned count, int *options, void **values, void **linker);
int cuLinkAddData_v2(void *linker, int kind, const void *data, size_t bytes, const char *name,
                     unsigned count, int *options, void **values);
int cuLinkComplete(void *linker, void **code, size_t *bytes);
int cuLinkDestroy(void *linker);
int cuModuleLoadData(void **module, const void *code);
int cuModuleUnload(void *module);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuModuleGetGlobal_v2(uint64_t *address, size_t *bytes, void *module, const char *name);
int cuFuncGetAttribute(int *value, int attribute, void *function);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **parameters, void **extra);
