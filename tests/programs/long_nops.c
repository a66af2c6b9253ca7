/* Takes every long nop, at every place in a cache line, through the steps that make it a sled. It
 * is run after each, and no step may change both sides of a line's end within its first bytes. */
#include <stdio.h>
#include <string.h>

#include "short_sleds.c"

#define CHECK(condition)                                                                           \
  if (!(condition))                                                                                \
  return printf("%zu bytes at %zu: %s\n", length, place, #condition)

bool module_has_code(const struct module *module, uintptr_t start, size_t bytes) { return true; }
const uint8_t *stubs_for(const struct module *module, const struct dp_sled *sled) { return NULL; }

static void put_nop(uint8_t *at, size_t length) {
  size_t prefixes = length == 6 ? 1 : length > 8 ? length - 8 : 0;
  memset(at, 0, length);
  memset(at, 0x66, prefixes);
  if (prefixes > 1)
    at[prefixes - 1] = 0x2e;
  memcpy(at + prefixes,
         length < 7    ? "\x0f\x1f\x44"
         : length == 7 ? "\x0f\x1f\x80"
                       : "\x0f\x1f\x84",
         3);
}

int main(void) {
  uint8_t *page =
      mmap(0, DP_PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
  struct module module = {.base = (uintptr_t)page};
  for (size_t length = 5; length <= 15; length++)
    for (size_t place = 0; place < CACHE_LINE; place++) {
      struct dp_sled sled = {.offset = place, .length = length};
      uint8_t *at = page + place, before[2];
      put_nop(at, length);
      PUT(at + length, "\x8d\x47\x01\xc3"); /* return the argument plus one */
      for (int steps = 0; memcpy(before, at, 2), adapt(&module, &sled); steps++) {
        CHECK(steps < 5);
        CHECK(place < CACHE_LINE - 1 || at[0] == before[0] || at[1] == before[1]);
        CHECK(((int (*)(int))at)(steps) == steps + 1);
      }
      CHECK(is_adapted(at, &sled));
      for (size_t i = JUMP_BYTES; i < length; i++)
        CHECK(at[i] == NOP);
    }
  puts("passed");
}
