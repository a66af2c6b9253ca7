/* Makes a million calls, each on a path of its own. */
#define FN __attribute__((noinline))

void right(int depth);

FN void left(int depth) {
  if (depth)
    left(depth - 1), right(depth - 1);
  __asm__ volatile("");
}

FN void right(int depth) {
  if (depth)
    left(depth - 1), right(depth - 1);
  __asm__ volatile("nop");
}

FN void root(void) {
  left(19);
  __asm__ volatile("");
}

int main(void) { root(); }
