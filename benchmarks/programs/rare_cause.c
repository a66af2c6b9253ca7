/* Requests of about 20 us, of which one in 1,000 also rebuilds an index for some milliseconds. */
#include <stdio.h>
#include <stdlib.h>

#define FN __attribute__((noinline))

static volatile unsigned long sink;

FN void step(void) { sink = sink * 31 + 7; }

FN void parse(void) {
  for (int i = 0; i < 5000; i++)
    step();
  sink = 0;
}

FN void rebuild_index(void) {
  for (int i = 0; i < 2000000; i++)
    sink = sink * 33 + 5;
}

FN void root(void) {
  parse();
  if (rand() % 1000 == 0)
    rebuild_index();
  sink = 1;
}

int main(int argc, char **argv) {
  long requests = atol(argv[argc - 1]);
  for (long i = 0; i < requests; i++)
    root();
  fprintf(stderr, "{\"requests\": %ld}\n", requests);
}
