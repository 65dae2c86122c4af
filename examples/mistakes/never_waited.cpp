// The program never waits for its last region. The work has long finished by exit, so nothing
// shows until a slower device or a larger input comes along.
// check: queue B was never waited for
#include <openacc.h>
#include <unistd.h>

namespace model {
void age(float *cells, int n, int queue) {
#pragma acc parallel loop create(cells[0:n]) async(queue) // [at]
  for (int i = 0; i < n; i++) cells[i] = i;
}
}

int main() {
  static float young[1024], old[1024];
  model::age(young, 1024, 20);
#pragma acc wait(20)
  model::age(old, 1024, 10);
#ifdef CORRECTED
#pragma acc wait(10)
#endif
  usleep(200000);
}
