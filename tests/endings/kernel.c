/* A library with an offload image of its own. */
void leave_work_running(void) {
  int steps = 20000;
#ifdef _OPENACC
#pragma acc parallel num_gangs(1) async(9)
#else
/* The task of a `nowait` region would still need this library at the next `taskwait`. */
#pragma omp target map(steps)
#endif
  for (volatile int i = 0; i < steps; i++) continue;
}
