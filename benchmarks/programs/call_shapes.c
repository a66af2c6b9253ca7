/* Prints what a call costs in each of several shapes, in ns: the best of several timings. Build it
 * with frame pointers. Each shape returns how many calls it made of functions with sleds. */
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FN __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")
#define ROUNDS 15
#define SORTED 256

static long comparisons;

FN void leaf(long x) { USE(x); }

/* The last two arguments go on the stack. */
FN void wide_leaf(long a, long b, long c, long d, long e, long f, long g, long h) {
  USE(a + b + c + d + e + f + g + h);
}

static void (*volatile leaf_pointer)(long) = leaf;

FN void jump_to_leaf(long x) { leaf(x); }

FN void jump_through_pointer(long x) { leaf_pointer(x); }

FN __attribute__((xray_never_instrument)) void without_sleds(long x) {
  leaf(x);
  USE(x);
}

FN void grow_stack(long x) {
  char *space = alloca(16 + x % 8 * 16);
  leaf(x);
  USE(space);
}

FN int compare(const void *left, const void *right) {
  comparisons++;
  return *(const int *)left - *(const int *)right;
}

FN long plain(long count) {
  for (long i = 0; i < count; i++)
    leaf(i);
  return count;
}

FN long stack_arguments(long count) {
  for (long i = 0; i < count; i++) {
    leaf(i);
    wide_leaf(i, i, i, i, i, i, i, i);
  }
  return 2 * count;
}

FN long direct_tail(long count) {
  for (long i = 0; i < count; i++)
    jump_to_leaf(i);
  return 2 * count;
}

FN long indirect_tail(long count) {
  for (long i = 0; i < count; i++)
    jump_through_pointer(i);
  return 2 * count;
}

FN long sledless_caller(long count) {
  for (long i = 0; i < count; i++)
    without_sleds(i);
  return count;
}

FN long with_alloca(long count) {
  for (long i = 0; i < count; i++)
    grow_stack(i);
  return 2 * count;
}

FN long callback(long count) {
  int values[SORTED];
  unsigned random = 1;
  for (comparisons = 0; comparisons < count;) {
    for (int i = 0; i < SORTED; i++)
      values[i] = (random = random * 1664525 + 1013904223) >> 8;
    qsort(values, SORTED, sizeof *values, compare);
  }
  return comparisons;
}

static const struct {
  const char *name;
  long (*run)(long count);
} shapes[] = {
    {"plain", plain},
    {"stack_arguments", stack_arguments},
    {"direct_tail", direct_tail},
    {"indirect_tail", indirect_tail},
    {"sledless_caller", sledless_caller},
    {"alloca", with_alloca},
    {"callback", callback},
};

FN long root(long (*shape)(long), long count) {
  long calls = shape(count);
  USE(calls);
  return calls;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
  enum { SHAPES = sizeof shapes / sizeof *shapes };
  long count = atol(argv[argc - 1]);
  double least[SHAPES];
  /* The shapes take turns, since the machine's speed drifts. */
  for (int round = 0; round < ROUNDS; round++)
    for (int i = 0; i < SHAPES; i++) {
      double start = now();
      long calls = root(shapes[i].run, count);
      double each = (now() - start) / calls;
      if (round == 0 || each < least[i])
        least[i] = each;
    }
  for (int i = 0; i < SHAPES; i++)
    printf("%s\"%s\": %f", i ? ", " : "{", shapes[i].name, least[i]);
  puts("}");
}
