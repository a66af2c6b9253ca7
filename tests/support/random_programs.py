"""Random C++ programs, each with the tree that a simulation of it gives.

The program and the simulation draw the same pseudo-random numbers at the same points, so they take
the same branches. Every function takes some fuel, and passes on one less.
"""

import random
from collections import Counter
from dataclasses import dataclass

FUNCTIONS, FUEL, ROUNDS = 14, 6, 40

_RUNTIME = """
static unsigned state = 1;
static volatile unsigned long sum;
static sigjmp_buf *volatile landing;
static volatile int signal_function, signal_fuel, signal_depth;
static unsigned seed;
INLINE unsigned draw(unsigned below) {
  state = state * 1103515245 + 12345;
  sum = sum * 31 + state;
  return (state >> 16) % below;
}
extern void (*volatile table[])(int);
FN void cleanup() { sum = sum + 1; }
struct Guard { __attribute__((always_inline)) ~Guard() { cleanup(); } };
FN void handler(int) {
  try { table[signal_function](signal_fuel); } catch (int) {}
  GO_ON;
}
static volatile int sort_function, sort_fuel;
NO_SLEDS int compare(const void *, const void *) {
  try { table[sort_function](sort_fuel); } catch (int) {}
  return 0;
}
#define LANDING(call) do { \\
    sigjmp_buf here, *volatile outer = landing; \\
    if (!sigsetjmp(here, 1)) { \\
      landing = &here; \\
      try { call; } catch (int) {} \\
    } \\
    landing = outer; \\
  } while (0)
"""

_MAIN = """
int main() {
  char other_stack[1 << 19];
  stack_t alternate = {other_stack, 0, sizeof other_stack};
  sigaltstack(&alternate, 0);
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_NODEFER;
  sigaction(SIGUSR1, &action, 0);
  action.sa_flags |= SA_ONSTACK;
  sigaction(SIGUSR2, &action, 0);
  for (volatile int round = 0; round < %d; round = round + 1)
    LANDING(table[draw(4)](%d));
  printf("%%lu\\n", sum);
}
"""

_STATEMENTS = {
    "call": "{callee}(fuel - 1);",
    "indirect": "table[draw({count})](fuel - 1);",
    "loop": "for (int i = draw(4); i > 0; i--) table[draw({count})](fuel - 1);",
    "catch": "try {{ {callee}(fuel - 1); }} catch (int) {{ sum = sum + 2; }}",
    "guard": "{{ Guard guard; {callee}(fuel - 1); }}",
    "setjmp": "LANDING({callee}(fuel - 1));",
    "throw": "if (!draw(4)) throw 1;",
    "longjmp": "if (!draw(7)) siglongjmp(*landing, 1);",
    "signal": "signal_function = {index}, signal_fuel = fuel - 1;"
    " raise(draw(2) ? SIGUSR1 : SIGUSR2);",
    "sort": "{{ int pair[2] = {{}}; sort_function = {index}, sort_fuel = fuel - 1;"
    " qsort(pair, 2, sizeof(int), compare); }}",
}
_ENDINGS = {
    "return": "GO_ON;",
    "tail": "{callee}(fuel - 1);",
    "tail indirect": "table[draw({count})](fuel - 1);",
    "tail sometimes": "if (draw(2)) {callee}(fuel - 1);",
    "tail to libc": "rand_r(&seed);",
    "tail to known libc": "sched_yield();",
}


@dataclass
class Function:
    name: str
    has_sleds: bool
    frame_bytes: int
    steps: list
    """Each is a kind of statement and a callee's index; the last is an ending."""


class _ThrownError(Exception):
    pass


class _JumpedError(Exception):
    pass


class Program:
    def __init__(self, seed, is_stock=False):
        """In a stock build every function is seen."""
        chance, self.is_stock = random.Random(seed), is_stock
        sledded = [index < 2 or is_stock or chance.random() < 0.7 for index in range(FUNCTIONS)]
        # A pointer that can lead both to a function without sleds and to one that jumps to it makes
        # two histories look the same (docs/limits.md), so a program has one or the other.
        bare_pointers = not is_stock and chance.random() < 0.5
        self.table = [i if sledded[i] or bare_pointers else 0 for i in range(FUNCTIONS)]
        self.functions = []
        for index, has_sleds in enumerate(sledded):
            kinds = chance.choices(list(_STATEMENTS), k=chance.randint(index < 4, 3))
            # A function never names itself: the compiler would turn that into a loop.
            others = [other for other in range(FUNCTIONS) if other != index] + [0] * bool(index)
            steps = [(kind, chance.choice(others)) for kind in kinds]
            endings = [e for e in _ENDINGS if e != "tail indirect" or has_sleds != bare_pointers]
            if has_sleds and bare_pointers:
                others = [other for other in others if sledded[other]]
            steps.append((chance.choice(endings), chance.choice(others)))
            name, frame_bytes = f"f{index}" if index else "root", chance.choice([0, 0, 0, 24, 5000])
            self.functions.append(Function(name, has_sleds, frame_bytes, steps))

    def source(self):
        names = [function.name for function in self.functions]
        lines = [_RUNTIME, *(f'extern "C" void {name}(int);' for name in names)]
        lines.append(
            f"void (*volatile table[])(int) = {{{', '.join(names[i] for i in self.table)}}};"
        )
        for function in self.functions:
            lines.append(
                f"{'FN' if function.has_sleds else 'NO_SLEDS'} void {function.name}(int fuel) {{"
            )
            if (
                function.frame_bytes
            ):  # never written, so the frames that lay here before stay intact
                lines.append(
                    f'  {{ char room[{function.frame_bytes}]; asm volatile("" :: "m"(room)); }}'
                )
            lines.append("  if (fuel <= 0) { sum = sum + 3; return; }")
            for kind, callee in function.steps:
                text = (_STATEMENTS | _ENDINGS)[kind]
                lines.append(
                    "  " + text.format(callee=names[callee], index=callee, count=FUNCTIONS)
                )
                lines += ["  GO_ON;"] * (kind in _STATEMENTS)
            lines.append("}")
        return "\n".join(lines) + _MAIN % (ROUNDS, FUEL)

    def simulate(self):
        """The calls on each path under `root`."""
        self._state, self._paths = 1, Counter()
        for _ in range(ROUNDS):
            self._landing(self.table[self._draw(4)], FUEL, None)
        return dict(self._paths)

    def _draw(self, below):
        self._state = (self._state * 1103515245 + 12345) % 2**32
        return (self._state >> 16) % below

    def _enter(self, name, path):
        if path is None and name != "root":
            return None
        path = f"{path};{name}" if path else name
        self._paths[path] += 1
        return path

    def _catching(self, index, fuel, path, caught=(_ThrownError,)):
        try:
            self._call(index, fuel, path)
        except caught:
            return

    def _landing(self, index, fuel, path):
        self._catching(index, fuel, path, (_ThrownError, _JumpedError))

    def _call(self, index, fuel, path):
        function = self.functions[index]
        if function.has_sleds:
            path = self._enter(function.name, path)
        for kind, callee in function.steps if fuel > 0 else ():
            self._step(kind, callee, fuel - 1, path)

    def _step(self, kind, callee, fuel, path):
        if kind in ("call", "tail") or (kind == "tail sometimes" and self._draw(2)):
            self._call(callee, fuel, path)
        elif kind in ("indirect", "tail indirect", "loop"):
            for _ in range(self._draw(4) if kind == "loop" else 1):
                self._call(self.table[self._draw(FUNCTIONS)], fuel, path)
        elif kind == "catch":
            self._catching(callee, fuel, path)
        elif kind == "sort":
            under = self._enter("compare", path) if self.is_stock else path
            self._catching(self.table[callee], fuel, under)
        elif kind == "guard":
            try:
                self._call(callee, fuel, path)
            except _ThrownError:
                self._enter("cleanup", path)
                raise
            self._enter("cleanup", path)
        elif kind == "setjmp":
            self._landing(callee, fuel, path)
        elif kind == "throw" and not self._draw(4):
            raise _ThrownError
        elif kind == "longjmp" and not self._draw(7):
            raise _JumpedError
        elif kind == "signal":
            self._draw(2)
            self._catching(self.table[callee], fuel, self._enter("handler", path))
