/* A thread-safe set of records. Each record is found by the pointer that is its first member. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct table {
  pthread_mutex_t lock;
  void *root;
};

/* Returns the record with this key, or null. */
void *table_find(struct table *table, const void *key);
/* Adds the record in place of any other with the same key. It fails only for lack of memory. */
bool table_add(struct table *table, void *record);
void table_remove(struct table *table, const void *key);
