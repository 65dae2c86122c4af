/* The host version of the kernel in examples/axpy.ptx, which the driver double runs for it. */
#include <stdint.h>

void axpy(uint32_t a, const uint32_t *x, uint32_t *y, uint32_t n)
{
    for (uint32_t i = 0; i < n; i++)
        y[i] += a * x[i];
}
