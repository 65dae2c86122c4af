/* An image as each compiler lays it out.  Its kernels are host functions: the host device finds
   them in .gnu.offload_funcs, and the double binds them and the globals by name.  */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

enum { ACC, OMP, ASKING, KERNELS, VARIABLE = KERNELS, ICVS, ENTRIES };
enum { ASKED_FUNCTION = 0x5000, INDIRECT_COUNT = 2 };

struct mailbox {
  _Atomic uint64_t function;
  uint64_t count, addresses, sizes, kinds;
  int device;
};

int declared[3], __gomp_device_num, __gomp_additional_icvs[4];
struct mailbox *__gomp_rev_offload_var;
uint64_t *__gomp_indirect_addr_map, *__gomp_indirect_addr_hmap;
uint64_t reverse_table[KERNELS] __asm__(".offload_func_table") = {0, ASKED_FUNCTION, 0};
uint64_t indirect_table[INDIRECT_COUNT] __asm__(".offload_ind_func_table") = {100, 200};
static const uint64_t host_indirect[INDIRECT_COUNT] = {3, 10};
static int constructed, destructed;

void acc_kernel(uintptr_t *words) { *(int *)words[0] += words[1]; }
void omp_kernel(int *number) { *number *= 2; }

/* No parameter of the kernel, or the double would take the host's copies for a race with it.  */
static int *asked_about;

/* Has the host add one, twice.  */
void asking_kernel(void) {
  struct mailbox *mailbox = __gomp_rev_offload_var;
  for (int i = 0; i < 2; i++) {
    *mailbox = (struct mailbox){0, 1, (uintptr_t)asked_about, 3, 4, 5};
    mailbox->function = ASKED_FUNCTION;
    while (mailbox->function) sched_yield();
  }
}

static void add_one(const uint64_t words[5], int device) {
  int number;
  EXPECT(words[0] == ASKED_FUNCTION && words[1] == 1 && words[3] == 3 && words[4] == 4 && device == 5);
  EXPECT(CALL(bool, dev2host, DEVICE, &number, words[2], sizeof number));
  number++;
  EXPECT(CALL(bool, host2dev, DEVICE, words[2], &number, sizeof number));
}

void __do_global_ctors__entry(void) { constructed++; }

void __do_global_dtors__entry__mgomp(char *stack_top) {
  memset(stack_top - (128 << 10), 0, 128 << 10);
  destructed++;
}

static void *host_kernels[] __attribute__((used, section(".gnu.offload_funcs"))) = {acc_kernel, omp_kernel, asking_kernel};
static void *host_variables[] __attribute__((used, section(".gnu.offload_vars"))) = {declared, (void *)sizeof declared};

struct object {
  const char *text;
  size_t size;
};

struct kernel {
  const char *name;
  uint16_t dims[3];
};

static struct {
  const struct object *objects;
  unsigned object_count;
  const char **variables;
  unsigned variable_count;
  const struct kernel *kernels;
  unsigned kernel_count, indirect_count;
} image;

static struct range {
  char *start, *end;
} *table;

static unsigned version_of(int compiler) { return (compiler == 12 ? 1 : compiler == 13 ? 2 : compiler < 17 ? 3 : 4) << 16 | 1; }

static void lay_out(int compiler) {
  static char text[2048];
  static struct object object;
  static const char *variables[] = {"declared"};
  static const struct kernel kernels[] = {{"acc_kernel", {1, 1, 32}}, {"omp_kernel", {0}}, {"asking_kernel", {0}}};
  int length = snprintf(text, sizeof text, "%s%s%s%s%s",
      ".entry acc_kernel (.param .u64 a)\n"
      ".entry omp_kernel (.param .u64 a, .param .u64 b, .param .u64 c)\n"
      ".entry asking_kernel (.param .u64 a, .param .u64 b, .param .u64 c)\n"
      ".global .u32 declared[3];\n"
      ".shared .u64 __nvptx_stacks[32];\n",
      compiler == 12 ? ".global .u32 __gomp_device_num[1];\n"
                     : ".global .u32 __gomp_additional_icvs[4];\n"
                       ".global .u64 __gomp_rev_offload_var[1];\n"
                       ".global .u64 $offload_func_table[3];\n",
      compiler < 14 ? "" : ".global .u64 __gomp_indirect_addr_map[1];\n"
                           ".global .u64 $offload_ind_func_table[2];\n",
      compiler < 15 ? "" : ".entry __do_global_ctors__entry\n{\n"
                           ".entry __do_global_dtors__entry__mgomp (.param .u64 a)\n",
      compiler < 16 ? "" : ".global .u64 __gomp_indirect_addr_hmap[1];\n");
  object = (struct object){text, length + 1};
  image = (typeof(image)){&object, 1, variables, 1, kernels, KERNELS, compiler < 14 ? -1u : INDIRECT_COUNT};
}

static int load(int compiler, unsigned version, uint64_t **reverse) {
  int gcc = fake_release();
  lay_out(compiler);
  constructed = destructed = 0;
  __gomp_device_num = -1;
  __gomp_indirect_addr_map = __gomp_indirect_addr_hmap = NULL;
  return CALL(int, load_image, DEVICE, version, &image, &table, gcc < 13 ? JUNK : reverse,
              gcc < 14 ? JUNK : compiler < 14 ? NULL : host_indirect);
}

static void check_device_runtime(int compiler) {
  bool libgomp_sets_icvs = (compiler == 12) == (fake_release() == 12);
  EXPECT(table[ICVS].end - table[ICVS].start == (!libgomp_sets_icvs ? 0 : compiler == 12 ? 4 : 16));
  EXPECT(__gomp_device_num == (libgomp_sets_icvs ? -1 : DEVICE));
  EXPECT(constructed == (compiler >= 15) && !destructed);

  static const uint64_t listed[] = {3, 100, 10, 200, 0};
  static const uint64_t hashed[4 + 2 * 7] = {7, 2, 0, 0, [4 + 2 * 3] = 3, 100, 10, 200};
  const uint64_t *list = __gomp_indirect_addr_map, *hash = __gomp_indirect_addr_hmap;
  EXPECT(compiler == 14 || compiler == 15 ? list && !memcmp(list, listed, sizeof listed) : !list);
  EXPECT(compiler >= 16 ? hash && !memcmp(hash, hashed, sizeof hashed) : !hash);
}

/* From release 17, a launch is told its device and its argument by way of this.  */
static void *session_with(void *argument) {
  static max_align_t session[4];
  EXPECT(CALL(size_t, session_size) <= sizeof session);
  CALL(void, session_start, session, DEVICE);
  CALL(void, session_set_target_var_table, session, argument);
  return session;
}

/* Adds 5.  Release 12 passes two arrays on the host, and later ones a single array on the device.  */
static void launch_acc(void *number) {
  unsigned dims[3] = {0};
  void *host[] = {JUNK, (void *)5}, *device[] = {number, NULL};
  void *uploaded = on_device((void *[]){number, (void *)5}, sizeof device);
  if (fake_release() >= 17)
    CALL(void, openacc_exec, session_with(uploaded), table[ACC].start, (size_t)2, host, dims, NULL);
  else
    CALL(void, openacc_exec, table[ACC].start, (size_t)2, host, fake_release() == 12 ? device : uploaded, dims, NULL);
  release(uploaded);
}

static void launch_twice(int kernel, void *number) {
  void *options[] = {NULL};
  int before = fake_completions();
  if (fake_release() >= 17) {
    CALL(void, run, session_with(number), table[kernel].start, options);
    CALL(void, async_run, session_with(number), table[kernel].start, options, JUNK);
  } else {
    CALL(void, run, DEVICE, table[kernel].start, number, options);
    CALL(void, async_run, DEVICE, table[kernel].start, number, options, JUNK);
  }
  while (fake_completions() == before) sched_yield();
}

void use_image(int compiler, bool reverse_offload) {
  uint64_t *reverse = JUNK;
  EXPECT(load(compiler, version_of(compiler), reverse_offload ? &reverse : NULL) == ENTRIES);
  EXPECT(table[VARIABLE].end - table[VARIABLE].start == sizeof declared);
  if (on_cuda) check_device_runtime(compiler);

  int result = 1, *number = on_device(&result, sizeof result);
  launch_acc(number);
  launch_twice(OMP, number);
  if (reverse_offload) {
    EXPECT(reverse && !memcmp(reverse, reverse_table, sizeof reverse_table));
    free(reverse);
    fake_on_reverse_offload(add_one);
    asked_about = number;
    launch_twice(ASKING, NULL);
  }
  EXPECT(CALL(bool, dev2host, DEVICE, &result, number, sizeof result));
  EXPECT(result == (reverse_offload ? 28 : 24));
  release(number);
  free(table);

  EXPECT(CALL(bool, unload_image, DEVICE, version_of(compiler), &image));
  EXPECT(destructed == (on_cuda && compiler >= 15));
}

void refuse_unknown_images(void) {
  EXPECT(load(12, 5 << 16 | 1, NULL) == -1 && strstr(fake_last_error(), "images of version 5.1"));
  EXPECT(load(12, 1 << 16 | 2, NULL) == -1 && strstr(fake_last_error(), "images of version 1.2"));
}

void finish_with_image(int compiler) {
  EXPECT(load(compiler, version_of(compiler), NULL) == ENTRIES);
  free(table);
  EXPECT(CALL(bool, fini_device, DEVICE));
  EXPECT(destructed == (on_cuda && compiler >= 15));
}
