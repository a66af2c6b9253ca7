"""A program that sends XRay's events, and what a profile of it must hold."""

from harness import PROFILE

import deepprof

START = """
#include <string.h>
#define LOGGED [[clang::xray_always_instrument, clang::xray_log_args(1)]] __attribute__((noinline))
FN void say(const char *data, size_t size) { __xray_customevent(data, size); GO_ON; }
FN void typed(size_t type, const char *data, size_t size) {
  __xray_typedevent(type, data, size);
  GO_ON;
}
LOGGED long twice(long number) { GO_ON; return 2 * number; }
"""
TALKER = f"""{START}
char bytes[1000];
volatile long big = -3;
FN long root() {{
  say("hello", 5), say("", 0), say("\\0\\xff\\0\\0", 4), say(bytes, sizeof bytes);
  typed(7, "seven", 5);
  return twice(21) + twice(big);
}}
int main() {{
  for (int i = 0; i < 1000; i++) bytes[i] = i;
  for (int i = 0; i < 2; i++) say("outside", 7), twice(1), printf("%ld\\n", root());
}}
"""
SAID = [
    ("root;say", "custom", None, b"hello", 5),
    ("root;say", "custom", None, b"", 0),
    ("root;say", "custom", None, b"\0\xff\0\0", 4),
    ("root;say", "custom", None, bytes(range(256)), 1000),
    ("root;typed", "typed", 7, b"seven", 5),
]


def timelines(bench):
    return sorted(deepprof.load(bench.folder / PROFILE).timelines, key=lambda t: t.start_ns)


def said(timeline):
    return [(e.node.path, e.kind, e.value, e.payload, e.size) for e in timeline.events]
