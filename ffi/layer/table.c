#include "table.h"

#include <search.h>
#include <string.h>

static int compare(const void *left, const void *right) { return memcmp(left, right, sizeof(void *)); }

void *table_find(struct table *table, const void *key) {
  pthread_mutex_lock(&table->lock);
  void **node = tfind(&key, &table->root, compare), *record = node ? *node : NULL;
  pthread_mutex_unlock(&table->lock);
  return record;
}

bool table_add(struct table *table, void *record) {
  pthread_mutex_lock(&table->lock);
  tdelete(record, &table->root, compare);
  bool added = tsearch(record, &table->root, compare) != NULL;
  pthread_mutex_unlock(&table->lock);
  return added;
}

void table_remove(struct table *table, const void *key) {
  pthread_mutex_lock(&table->lock);
  tdelete(&key, &table->root, compare);
  pthread_mutex_unlock(&table->lock);
}
