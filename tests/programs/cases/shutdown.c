/* acc_shutdown waits as acc_wait would, and acc_init starts a device with no past.

   flags: -fopenacc
   report: abandoned == 0

   The settings are for exit alone.
   case: waits_for_kernels
   env: OFFMAP_FINI=abandon OFFMAP_FINI_TIMEOUT=1ms
   stdout: kernel 7
   stdout: shut down

   case: completes_downloads
   env: OFFMAP_ASYNC_DOWNLOADS=on
   stock: passes

   case: each_life_starts_afresh
   report: launches == 2 * 3
   case: each_life_starts_afresh.async_downloads
   env: OFFMAP_ASYNC_DOWNLOADS=on

   case: drivers_version_outlives_the_device
   launches: none

   case: exit_drains_the_second_life
   portable: yes
   report: drained >= 1

   case: allocation_without_init_is_refused
   status: 1
   stderr: (libgomp|offmap): .*acc_init.*
*/
#include "case.h"

static void waits_for_kernels(void) {
#pragma acc parallel num_gangs(1) async(1)
  printf("kernel %d\n", slowly(7, SHORT));
  acc_shutdown(acc_device_not_host);
  puts("shut down");
}

static void completes_downloads(void) {
  int result = 0;
  download_later(&result, 7, BRIEF, 1);
  acc_shutdown(acc_device_not_host);
  CHECK(result == 7);
}

static void each_life_starts_afresh(void) {
  int results[3];
  for (int life = 0; life < 3; life++) {
    acc_init(acc_device_not_host);
    CHECK(acc_async_test_all());
    store_later(device_int(), 1, BRIEF, 2);
    download_later(&results[life], 7, BRIEF, 1);
    acc_shutdown(acc_device_not_host);
    CHECK(results[life] == 7);
    results[life] = 0;
    for (int earlier = 0; earlier < life; earlier++) CHECK(results[earlier] == 0);
  }
}

static void drivers_version_outlives_the_device(void) {
  char copy[64];
  acc_init(acc_device_not_host);
  const char *version = acc_get_property_string(0, acc_device_not_host, acc_property_driver);
  snprintf(copy, sizeof copy, "%s", version);
  acc_shutdown(acc_device_not_host);
  CHECK(*copy && !strcmp(version, copy));
}

static void exit_drains_the_second_life(void) {
  store_later(device_int(), 1, 0, 1);
  acc_shutdown(acc_device_not_host);
  acc_init(acc_device_not_host);
  store_later(device_int(), 1, SHORT, 1);
}

static void allocation_without_init_is_refused(void) {
  store_later(device_int(), 1, 0, 1);
  acc_shutdown(acc_device_not_host);
  device_int();
}

CASES(CASE(waits_for_kernels), CASE(completes_downloads), CASE(each_life_starts_afresh),
      CASE(exit_drains_the_second_life), CASE(allocation_without_init_is_refused),
      CASE(drivers_version_outlives_the_device))
