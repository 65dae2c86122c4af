/* The same probe, for the C++ compiler. */
#include "probe.c"
