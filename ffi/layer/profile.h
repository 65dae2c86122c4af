/* OpenACC profiling. A tool is told of each block that the program allocates or frees, and of none
   of the pool's segments. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void profile_alloc(void *block, size_t bytes);
void profile_free(void *block);

/* These call the stock plugin's `alloc` and `free`, and hide its profiling events from the tool. */
void *profile_hidden_alloc(int index, size_t bytes);
bool profile_hidden_free(int index, void *block);
