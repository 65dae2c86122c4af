/* The records that the entry points share, and how errors reach libgomp. */
#pragma once

#include <offmap.h>
#include <stdatomic.h>

/* libgomp exports these to its plugins. */
void GOMP_PLUGIN_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *GOMP_PLUGIN_malloc_cleared(size_t bytes) __attribute__((returns_nonnull));
void *GOMP_PLUGIN_acc_thread(void);

/* The names below stay inside the plugin, where a program cannot replace them with its own. */
#pragma GCC visibility push(hidden)

struct queue {
  struct device *device;
  _Atomic offmap_stream stream;
  /* Queues are numbered from 1. The device's default stream is number 0. */
  unsigned number;
  /* The program has the CUDA stream, and may wait for it without the plugin knowing. */
  atomic_bool exposed;
  atomic_bool fault_was_polled;
  struct queue *older;
};

struct module {
  const void *image;
  void *code;
  struct module *next;
  struct kernel {
    struct device *device;
    void *function;
    const char *name;
    const uint16_t *fixed_dims;
    int most_threads;
  } kernels[];
};

/* libgomp's own locks guard the two lists. */
struct device {
  int index, cuda_device, multiprocessors;
  void *context;
  char name[256];
  atomic_bool open;
  offmap_device handle;
  offmap_config config;
  struct queue synchronous, *queues;
  struct module *modules;
};

extern struct device *devices;
extern int device_count;
/* The report, or 0 if nobody wants one. */
extern _Atomic offmap_report report;

/* Marks the thread as inside the plugin until the enclosing block ends. */
#define ENTER __attribute__((cleanup(leave))) char entered = (offmap_exit_enter(), 0)
static inline void leave(char *unused) { (void)unused, offmap_exit_leave(); }

static inline bool exit_has_begun(void) { return offmap_exit_query(OFFMAP_EXIT_BEGUN); }
static inline bool other_thread_is_exiting(void) { return offmap_exit_query(OFFMAP_EXIT_BY_OTHER_THREAD); }
static inline bool is_forked_child(void) { return offmap_exit_query(OFFMAP_EXIT_FORKED); }

/* Each of these returns whether all is well, and otherwise prints why not. */
bool is_usable(struct device *device);
bool driver_succeeded(int result, const char *action);
/* This is for the status of a call that waits, where a fault is the program's failure. */
bool waited(struct device *device, offmap_status status);
/* This is for the status of a call that only queues work, where a fault fails the next wait. */
bool queued(struct device *device, offmap_status status);

void print_fault(void *text);

#pragma GCC visibility pop
