/* Launches. libgomp holds no lock in these entry points, and they have no way to report a failure,
   so they may end the thread or the process. */
#include "device.h"
#include "driver.h"

enum { WARP = 32, DEFAULT_WARPS = 8, STACK_BYTES = 128 << 10 };

struct launch {
  struct kernel *kernel;
  unsigned blocks, width, height;
  /* An OpenACC kernel takes only the first of these. */
  uint64_t arguments, stacks, stack_bytes;
};

static unsigned least(unsigned a, unsigned b) { return a < b ? a : b; }

static void begin(struct kernel *kernel) {
  offmap_exit_stop_thread();
  if (!is_usable(kernel->device)) offmap_exit_fail_now();
  if (report) offmap_report_add_launches(report, kernel->device->index, kernel->name, 1);
}

static offmap_status submit(struct launch *launch, offmap_stream stream) {
  offmap_operation operation;
  void *raw, *parameters[] = {&launch->arguments, &launch->stacks, &launch->stack_bytes};
  offmap_status status = offmap_operation_begin(stream, &operation, &raw);
  if (status) return status;
  int result = cuCtxSetCurrent(launch->kernel->device->context);
  if (!result)
    result = cuLaunchKernel(launch->kernel->function, launch->blocks, 1, 1, launch->width, launch->height, 1, 0,
                            raw, parameters, NULL);
  status = offmap_operation_finish(operation, result ? NULL : launch->kernel->name, NULL);
  /* The driver also refuses a launch after an earlier kernel's fault. A wait tells the two apart. */
  if (result && !status) status = offmap_stream_synchronize(stream);
  if (!status && !driver_succeeded(result, "launch the kernel")) offmap_exit_fail_now();
  return status;
}

static void finish(struct queue *queue, struct kernel *kernel, offmap_status status) {
  struct device *device = queue->device;
  bool is_synchronous = queue == &device->synchronous;
  if (is_synchronous && !status) status = offmap_stream_synchronize(queue->stream);
  if (!is_synchronous && report) offmap_report_submit(report, device->index, queue->number, kernel->name);
  if (!(is_synchronous ? waited : queued)(device, status)) offmap_exit_fail_now();
  offmap_exit_stop_thread();
}

void GOMP_OFFLOAD_openacc_async_exec(struct kernel *kernel, size_t count, void **hosts, void **targets,
                                     const unsigned *dims, void *opaque, struct queue *queue) {
  (void)opaque;
  ENTER;
  begin(kernel);
  /* The compiler's choice of gangs, workers and vector length comes before the program's. */
  unsigned chosen[3] = {4 * kernel->device->multiprocessors, 1, WARP};
  for (int i = 0; i < 3; i++) chosen[i] = kernel->fixed_dims[i] ? kernel->fixed_dims[i] : dims[i] ? dims[i] : chosen[i];
  struct launch launch = {.kernel = kernel, .blocks = chosen[0], .width = chosen[2], .height = chosen[1]};

  void *words[count + 1];
  for (size_t i = 0; i < count; i++) words[i] = targets[i] ? targets[i] : hosts[i];
  offmap_stream stream = queue->stream;
  offmap_map block = 0;
  offmap_status status = count ? offmap_args_push(stream, words, count * sizeof *words, &block, &launch.arguments) : 0;
  if (!status) status = submit(&launch, stream);
  if (block) offmap_args_pop(stream, block);
  finish(queue, kernel, status);
}

void GOMP_OFFLOAD_openacc_exec(struct kernel *kernel, size_t count, void **hosts, void **targets,
                               const unsigned *dims, void *opaque) {
  GOMP_OFFLOAD_openacc_async_exec(kernel, count, hosts, targets, dims, opaque, &kernel->device->synchronous);
}

/* Reads num_teams and thread_limit from libgomp's list of options, and lowers the launch to them. */
static void apply_options(struct launch *launch, const intptr_t *option) {
  enum { DEVICE_KIND = 0x7f, VALUE_FOLLOWS = 0x80, NAME = 0xff00, TEAMS = 0x100, THREADS = 0x200 };
  for (intptr_t word; option && (word = *option++);) {
    intptr_t value = word & VALUE_FOLLOWS ? *option++ : word >> 16;
    if (word & DEVICE_KIND || value <= 0 || value > INT32_MAX) continue;
    if ((word & NAME) == TEAMS) launch->blocks = least(launch->blocks, value);
    if ((word & NAME) == THREADS) launch->height = least(launch->height, value);
  }
}

/* Each OpenMP thread is a warp, and needs a stack in device memory until the kernel ends. */
void GOMP_OFFLOAD_run(int index, struct kernel *kernel, void *variables, const intptr_t *options) {
  ENTER;
  begin(kernel);
  struct queue *queue = &devices[index].synchronous;
  struct launch launch = {.kernel = kernel, .blocks = devices[index].multiprocessors, .width = WARP,
                          .height = least(DEFAULT_WARPS, kernel->most_threads / WARP),
                          .arguments = (uintptr_t)variables, .stack_bytes = STACK_BYTES};
  apply_options(&launch, options);
  offmap_map stacks = 0;
  uint64_t bytes = launch.stack_bytes * launch.blocks * launch.height;
  offmap_status status = offmap_stream_alloc(queue->stream, bytes, &stacks, &launch.stacks);
  if (!status) status = submit(&launch, queue->stream);
  if (stacks) offmap_stream_release(queue->stream, stacks);
  finish(queue, kernel, status);
}
