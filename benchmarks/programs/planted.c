// Small workloads whose cost can be changed in known ways, to measure deepprof diff.
// Usage: planted ROOT INVOCATIONS SIZE [CHANGE], where CHANGE is a factor or a word from main.
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STEP __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

static volatile unsigned long sink;
static long size, changed_size, outer_size;
static int audits, items = 8, flush_every = 100, flush_size = 150;
static unsigned table[1 << 20];

INLINE void work(long steps) {
  unsigned long sum = sink;
  for (long i = 0; i < steps; i++)
    sum = (sum ^ i) * 0x100000001b3;
  sink = sum;
}

INLINE void scatter(long steps) {
  unsigned at = sink;
  for (long i = 0; i < steps; i++) {
    at = at * 1664525 + 1013904223;
    table[at >> 12] += at;
  }
  sink = at + table[at >> 12];
}

INLINE long now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

STEP void loop(void) { work(changed_size); }
STEP void memory(void) { scatter(changed_size); }

STEP void spin(void) {
  for (long end = now_ns() + changed_size; now_ns() < end;)
    continue;
}

STEP void nap(void) { sink = usleep(changed_size); }

// Independent sums keep all of a core's units busy, so a neighbour on it slows this most.
STEP void wide(void) {
  unsigned long a = 1, b = 2, c = 3, d = 4;
  for (long i = 0; i < changed_size; i++) {
    a += i, b ^= i, c += b, d -= a;
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
  }
}

STEP void parse(void) { work(size); }
STEP void hash(void) { work(2 * changed_size); }
STEP void look_up(void) { scatter(size / 20); }
STEP void item(void) { work(size / 8); }
STEP void audit(void) { work(2 * size); }
STEP void flush(void) { work(flush_size * size); }

STEP void mixed(void) {
  static long served;
  parse();
  hash();
  look_up();
  for (int i = 0; i < items; i++)
    item();
  if (audits)
    audit();
  if (++served % flush_every == 0)
    flush();
  sink++;
}

STEP void decode(void) { work(3 * outer_size); }
STEP void search(void) { work(5 * changed_size); }
STEP void encode(void) { work(2 * outer_size); }

STEP void trio(void) {
  decode();
  search();
  encode();
  sink++;
}

int main(int count, char **words) {
  static const struct {
    const char *name;
    void (*call)(void);
  } roots[] = {{"loop", loop}, {"memory", memory}, {"spin", spin}, {"nap", nap},
               {"wide", wide}, {"mixed", mixed},   {"trio", trio}};
  if (count < 4)
    return 2;
  const char *change = count > 4 ? words[4] : "1";
  size = atol(words[3]);
  changed_size = atof(change) > 0 ? size * atof(change) : size;
  outer_size = strcmp(change, "two-of-three") ? changed_size : size * 1.6;
  audits = !strcmp(change, "new-call");
  items *= strcmp(change, "more-calls") ? 1 : 2;
  flush_every /= strcmp(change, "rare-oftener") ? 1 : 4;
  flush_size *= strcmp(change, "rare-slower") ? 1 : 3;
  for (unsigned i = 0; i < sizeof roots / sizeof *roots; i++)
    if (!strcmp(words[1], roots[i].name))
      for (long left = atol(words[2]); left > 0; left--)
        roots[i].call();
}
