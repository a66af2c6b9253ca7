/* Makes a million paths in 256 invocations, of which a few are slow. */
#include <unistd.h>

#define FN __attribute__((noinline))
#define DEPTH 19
#define CHOSEN_LEVELS 8

static int route;

void left(int depth);
void right(int depth);

/* Each invocation takes its own way through the first levels, and every way through the rest. */
static inline __attribute__((always_inline)) void descend(int depth) {
  int level = DEPTH - depth, chosen = level < CHOSEN_LEVELS;
  if (depth && !(chosen && route >> level & 1))
    left(depth - 1);
  if (depth && !(chosen && !(route >> level & 1)))
    right(depth - 1);
}

FN void left(int depth) {
  descend(depth);
  __asm__ volatile("");
}

FN void right(int depth) {
  descend(depth);
  __asm__ volatile("nop");
}

FN void stall(void) { usleep(20000); }

FN void root(void) {
  left(DEPTH);
  if (route % 64 == 63)
    stall();
  __asm__ volatile("");
}

int main(void) {
  for (route = 0; route < 1 << CHOSEN_LEVELS; route++)
    root();
}
