/* What the program and the libraries that are loaded now say about its OpenMP regions. */
#pragma once

#include <stdbool.h>

/* Whether one of them starts target regions but holds no image for AMD GPUs. */
bool loaded_has_regions_without_gcn_code(void);
