/* The records of devices and their queues, and how a device's errors reach libgomp. */
#pragma once

#include <offmap.h>
#include <stdatomic.h>

/* A device is open from init_device to fini_device, any number of times. Its record is never freed. */
struct device {
  int index;
  atomic_bool open;
  _Atomic offmap_device handle;
  offmap_config config;
  /* The newest queue. libgomp makes and destroys queues under its queue lock. */
  struct queue *_Atomic queues;
  /* The sum over the queues of `submitted` less `completed`. */
  _Atomic uint64_t unfinished;
  struct {
    /* The bytes in the pool's segments, since the stock plugin does not say how much is free. */
    _Atomic uint64_t held;
    atomic_bool has_run_nowait;
    /* Work that offmap cannot see may still be running, so no segment may be freed. */
    atomic_bool keep_segments;
  } gcn;
  struct {
    void *context;
    int device;
    offmap_stream default_stream;
    /* A one-byte block that keeps the driver's page of small allocations mapped. */
    void *page_holder;
    /* The argument blocks that the stock plugin has allocated since it last freed its spent ones. */
    atomic_uint argument_blocks;
  } nvptx;
};

/* What the layer knows about a queue of the stock plugin's. libgomp holds the stock pointer. */
struct queue {
  void *stock;
  struct device *device;
  struct queue *older;
  _Atomic offmap_stream stream;
  /* Queues are numbered from 1, in order of first use. */
  unsigned number;
  /* A poll has already answered "busy" to a fault. */
  atomic_bool fault_was_polled;
  /* The program has the CUDA stream, and may wait for it without the plugin knowing. */
  atomic_bool exposed;
  /* The number of kernels and copies so far, and how many of them the program has seen complete. */
  _Atomic uint64_t submitted, completed;
  /* The value of `submitted` after the last launch for which the stock plugin added a callback. */
  _Atomic uint64_t last_callback;
};

extern struct device *devices;
extern int device_count;

#define FOR_EACH_OPEN(device) \
  for (struct device *device = devices; device != devices + device_count; device++) if (device->open)

/* Returns the device, or null after printing why it cannot be used. */
struct device *device_if_open(int index);

/* Prints the device's fault if no thread has yet. If the program `waited` for the work, it can no
   longer end with status 0. */
void device_announce_fault(struct device *device, bool waited, const char *text);

/* These turn a status into the answer for libgomp, and print the error. The first is for a call
   that waits. The second is for a call that only queues work, and leaves a fault to fail the next
   wait. Both hide errors while another thread is exiting, since libgomp would call exit again. */
bool device_waited(struct device *device, offmap_status status);
bool device_queued(struct device *device, offmap_status status);
