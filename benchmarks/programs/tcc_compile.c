/* Compiles the file INPUT with tcc, and prints the time that it took. A compiler's calls follow its
 * input, so they repeat themselves little. */
#include <stdio.h>
#include <time.h>

#include "libtcc.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
  TCCState *compiler = tcc_new();
  tcc_set_output_type(compiler, TCC_OUTPUT_OBJ);
  double start = now();
  if (tcc_add_file(compiler, INPUT) < 0)
    return 1;
  fprintf(stderr, "{\"seconds\": %f}\n", now() - start);
  tcc_delete(compiler);
}
