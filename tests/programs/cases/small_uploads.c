/* A construct's scalars reach its kernel and come back, however often it runs and whoever looks.

   flags: -fopenacc

   case: scalars_that_change_sometimes
   case: scalars_that_the_kernel_changes
   case: scalars_that_the_kernel_changes_by_another_name
   case: data_directives_are_not_held_back
   case: new_thread_sees_an_upload_before_its_launch
*/
#include <acc_prof.h>
#include <omp.h>
#include <openacc.h>
#include <pthread.h>
#include <string.h>

static int scalars_that_change_sometimes(void) {
  long total[1] = {0}, expected = 0;
#pragma acc data copy(total)
  for (int step = 0; step < 90; step++) {
    int both_ways = step / 7, one_way = step / 5;
    int queue = step < 45 ? 1 : acc_async_sync;
#pragma acc parallel num_gangs(1) present(total) copy(both_ways) firstprivate(one_way) async(queue)
    total[0] += 1000 * both_ways + one_way;
#pragma acc wait
    expected += 1000 * (step / 7) + step / 5;
  }
  return total[0] != expected;
}

static int scalars_that_the_kernel_changes(void) {
  for (int step = 0; step < 40; step++) {
    int scratch = 5, result = 0;
#pragma acc parallel num_gangs(1) copyin(scratch) copy(result)
    result += ++scratch;
    if (result != 6) return 1;
  }
  return 0;
}

static int scalars_that_the_kernel_changes_by_another_name(void) {
  struct { int before[300], member; } large;
  struct { int *pointer; } holder;
#pragma acc enter data create(holder)
  for (int step = 0; step < 10; step++) {
    int value = step, *alias = &value;
#pragma acc parallel num_gangs(1) copy(value, alias[0:1]) async(1)
    *alias = value + 1;
#pragma acc wait
    if (value != step + 1) return 1;
    holder.pointer = &value;
#pragma acc parallel num_gangs(1) copy(value) copy(holder.pointer[0:1])
    *holder.pointer = value + 1;
    large.member = step;
#pragma acc parallel num_gangs(1) copy(large.member)
    large.member++;
    if (value != step + 2 || large.member != step + 1) return 1;
  }
  return 0;
}

/* Where there is no GPU, device memory can be read directly, as another library would. */
static int data_directives_are_not_held_back(void) {
  int readable = strstr(acc_get_property_string(0, acc_device_nvidia, acc_property_vendor) ?: "", "offmap") != 0;
  for (int step = 1; step <= 20; step++) {
    int value = step, seen = 0;
#pragma acc parallel num_gangs(1) copy(value)
    value *= 2;
#pragma acc enter data copyin(value)
    if (readable && *(volatile int *)acc_deviceptr(&value) != 2 * step) return 1;
#pragma acc parallel num_gangs(1) present(value) copyout(seen)
    seen = value;
#pragma acc exit data delete(value)
    if (seen != 2 * step) return 1;
  }
  return 0;
}

static int shared_value, seen_by_thread;

static void *read_from_device(void *address) {
  omp_target_memcpy(&seen_by_thread, address, sizeof seen_by_thread, 0, 0, omp_get_initial_device(), 0);
  return NULL;
}

/* Runs between a construct's uploads and its launch. */
static void start_second_thread(acc_prof_info *prof, acc_event_info *event, acc_api_info *api) {
  (void)prof, (void)event, (void)api;
  pthread_t thread;
  if (shared_value == 20 && !pthread_create(&thread, NULL, read_from_device, acc_deviceptr(&shared_value)))
    pthread_join(thread, NULL);
}

static int new_thread_sees_an_upload_before_its_launch(void) {
  acc_prof_register(acc_ev_enter_data_end, start_second_thread, acc_reg);
  for (int step = 1; step <= 20; step++) {
    int *value = &shared_value, seen = 0;
    *value = step;
#pragma acc parallel num_gangs(1) copyin(value[0:1]) copyout(seen)
    seen = *value;
    if (seen != step) return 1;
  }
  return seen_by_thread != 20;
}

#define RUN(name) if (!strcmp(argv[1], #name)) return name()

int main(int argc, char **argv) {
  acc_init(acc_device_nvidia);
  if (argc < 2) return 2;
  RUN(scalars_that_change_sometimes);
  RUN(scalars_that_the_kernel_changes);
  RUN(scalars_that_the_kernel_changes_by_another_name);
  RUN(data_directives_are_not_held_back);
  RUN(new_thread_sees_an_upload_before_its_launch);
  return 2;
}
