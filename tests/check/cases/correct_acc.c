/* Correct OpenACC programs that look as much as they can like mistakes. */
#include <stdint.h>
#include <stdlib.h>
#include "case.h"

enum { N = 1000, BIG = 1 << 18 };
static float a[N], b[N], c[N];

static void both_only_read(void) {
#pragma acc data copyin(a) copyout(b, c)
  {
#pragma acc parallel loop async(1)
    for (int i = 0; i < N; i++) b[i] = a[i];
#pragma acc parallel loop async(2)
    for (int i = 0; i < N; i++) c[i] = a[i];
#pragma acc update self(a)
#pragma acc wait
  }
}

static void both_read_an_implicit_copy(void) {
#pragma acc parallel loop async(1)
  for (int i = 0; i < N; i++) b[i] = a[i];
#pragma acc parallel loop async(2)
  for (int i = 0; i < N; i++) c[i] = a[i];
#pragma acc wait
}

/* The halves meet in the middle of a page, and of a word. */
static void halves_of_one_array(void) {
  char *text = calloc(BIG, 1);
  int bounds[] = {0, BIG / 2 + 1001, BIG};
#pragma acc data copy(text[0:BIG])
  {
    for (int half = 0; half < 2; half++) {
      int start = bounds[half], end = bounds[half + 1];
#pragma acc parallel loop present(text[0:BIG]) async(half)
      for (int i = start; i < end; i++) text[i] += 1;
    }
#pragma acc wait
  }
  CHECK(text[bounds[1] - 1] == 1 && text[bounds[1]] == 1);
}

static void alternate_elements(void) {
  float *cells = calloc(BIG, sizeof *cells);
#pragma acc data copy(cells[0:BIG])
  {
    for (int colour = 0; colour < 2; colour++) {
#pragma acc parallel loop present(cells[0:BIG]) async(colour)
      for (int i = colour; i < BIG; i += 2) cells[i] += 1;
    }
#pragma acc wait
  }
}

static void chunks_in_a_pipeline(void) {
#pragma acc data create(a)
  {
    for (int start = 0; start < N; start += 125) {
#pragma acc update device(a[start:125]) async(start % 3)
#pragma acc parallel loop async(start % 3)
      for (int i = start; i < start + 125; i++) a[i] += i;
#pragma acc update self(a[start:125]) async(start % 3)
    }
#pragma acc wait
  }
  CHECK(a[N - 1] == N - 1);
}

static void add_one(int queue) {
#pragma acc parallel loop present(a) async(queue)
  for (int i = 0; i < N; i++) a[i] += 1;
}

static void ordered_through_a_third_queue(void) {
#pragma acc data copy(a)
  {
    add_one(1);
    acc_wait_async(1, 2);
#pragma acc wait(2) async(3)
    add_one(3);
    acc_wait(3);
  }
  CHECK(a[0] == 2);
}

static void ordered_by_a_poll(void) {
#pragma acc data copy(a)
  {
    add_one(1);
    while (!acc_async_test(1)) usleep(100);
    add_one(2);
    acc_wait_async(2, 1);
    acc_wait(1);
    CHECK(acc_async_test(2));
  }
}

static void both_count_atomically(void) {
#pragma acc data copy(a)
  {
    for (int queue = 1; queue <= 2; queue++) {
#pragma acc parallel loop async(queue)
      for (int i = 0; i < N; i++) {
#pragma acc atomic update
        a[i % 10] += 1;
      }
    }
#pragma acc wait
  }
  CHECK(a[0] == 2 * N / 10);
}

/* Each construct's block is freed when its work is done, and another queue gets the address. */
static void blocks_are_reused_unwaited(void) {
  for (int round = 0; round < 40; round++) {
#pragma acc parallel loop create(a[0:16]) async(round % 2)
    for (int i = 0; i < 16; i++) a[i] = i;
  }
#pragma acc wait
}

static void allocation_is_filled_to_its_last_byte(void) {
  for (int size = 1; size < 40; size += 3) {
    char *bytes = acc_malloc(size);
#pragma acc parallel loop deviceptr(bytes)
    for (int i = 0; i < size; i++) bytes[i] = 0;
    acc_free(bytes);
  }
}

struct pair {
  float *used, *unused;
};

static void unused_member_stays_on_the_host(void) {
  struct pair pair = {calloc(N, sizeof(float)), calloc(N, sizeof(float))};
#pragma acc data copy(pair) copy(pair.used[0:N])
#pragma acc parallel loop
  for (int i = 0; i < N; i++) pair.used[i] = pair.unused != NULL;
  CHECK(pair.used[0] == 1);
}

/* The attached pointer lies far below its block, perhaps in host memory. */
static void member_is_a_section(void) {
  enum { FAR = 8 << 20 };
  struct pair pair = {calloc(FAR + N, sizeof(float)), NULL};
#pragma acc data copy(pair) copy(pair.used[FAR:N])
#pragma acc parallel loop
  for (int i = FAR; i < FAR + N; i++) pair.used[i] = 1;
  CHECK(pair.used[FAR] == 1);
}

static void kernel_keeps_what_it_allocates(void) {
  struct pair pair = {NULL, NULL};
  float seen = 0;
#pragma acc parallel num_gangs(1) copy(pair)
  *(pair.used = malloc(sizeof(float))) = 5;
#pragma acc parallel num_gangs(1) copy(pair, seen)
  seen = *pair.used;
  CHECK(seen == 5);
}

static void indices_look_like_addresses(void) {
  uintptr_t numbers[2] = {(uintptr_t)a, (uintptr_t)malloc(1)}, first = numbers[0];
#pragma acc parallel num_gangs(1) copy(numbers, b)
  b[(numbers[0] >> 45) - (first >> 45)] = b[numbers[1] % N] + 1;
  CHECK(b[0] == 1);
}

/* GCC never unmaps this. */
static void local_variable_is_declared(void) {
  float factor = 2;
#pragma acc declare copyin(factor)
#pragma acc parallel loop copy(a)
  for (int i = 0; i < N; i++) a[i] = factor;
}

/* prints: once */
static void kernel_prints_once(void) {
#pragma acc parallel num_gangs(1) copy(a) async(1)
  a[0] = printf("%s%s\n", "on", "ce");
#pragma acc wait
}

CASES(CASE(both_only_read), CASE(both_read_an_implicit_copy), CASE(halves_of_one_array), CASE(alternate_elements),
      CASE(chunks_in_a_pipeline), CASE(ordered_through_a_third_queue), CASE(ordered_by_a_poll),
      CASE(both_count_atomically), CASE(blocks_are_reused_unwaited), CASE(allocation_is_filled_to_its_last_byte),
      CASE(unused_member_stays_on_the_host), CASE(member_is_a_section), CASE(kernel_keeps_what_it_allocates),
      CASE(indices_look_like_addresses), CASE(local_variable_is_declared), CASE(kernel_prints_once))
