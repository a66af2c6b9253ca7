// Calls a function that has sleds and does nothing, with a pattern in every register that a call
// does not itself overwrite. The runtime's first entry makes system calls and calls libc.
#include <stdio.h>
#include <string.h>

extern "C" __attribute__((noinline)) void keeper() { asm volatile(""); }

struct State {
  unsigned char general[32][8], predicates[16 * 32], vectors[32 * 256];
};

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define HIGH "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#ifdef SVE
#define VECTORS(move)                                                                              \
  ".arch armv8-a+sve; add x30, x30, #256; .irp n," LOW ";" move " p\\n, [x30, #\\n, mul vl];"      \
  ".endr; add x30, x30, #512; .irp n," LOW "," HIGH ";" move " z\\n, [x30, #\\n, mul vl]; .endr;"
#else
#define VECTORS(move) ".irp n," LOW "," HIGH ";" move " q\\n, [x30, #768 + 16 * \\n]; .endr;"
#endif
#define ALL(move) ".irp n," LOW ",16,17,18;" move " x\\n, [x30, #8 * \\n]; .endr;" VECTORS(move)

// The first copy is made with no call in between.
extern "C" void call_with(const State *pattern, State *before, State *after);
#define SAVED(move) ".irp n,8,9,10,11,12,13,14,15;" move " d\\n, [sp, #8 * \\n - 32]; .endr;"
#define FROM(slot) "ldr x30, [sp, #" #slot "];"
asm(".type call_with, %function; call_with: .cfi_startproc;"
    "stp x30, x0, [sp, #-96]!; .cfi_def_cfa_offset 96; .cfi_offset x30, -96;"
    "stp x1, x2, [sp, #16];" SAVED("str") FROM(8) ALL("ldr") FROM(16) ALL("str") FROM(8)
        ALL("ldr") "bl keeper;" FROM(24) ALL("str") SAVED("ldr") "ldr x30, [sp], #96; ret;"
                                                                 ".cfi_endproc");

int main() {
  static State pattern, before, after;
  for (int round = 0; round < 3; round++) {
    for (size_t i = 0; i < sizeof pattern; i++)
      ((unsigned char *)&pattern)[i] = (unsigned char)(i * 7 + i / 251 + round);
    call_with(&pattern, &before, &after);
    if (memcmp(&before, &after, sizeof after) || memcmp(before.vectors, pattern.vectors, 512))
      return puts("changed");
  }
  puts("kept");
}
