"""A program whose root takes each indirect way to a function once, in its last invocations."""

LAPS = 200_000
LATE = f"""
LEAF(early) LEAF(under_virtual) LEAF(under_pointer) LEAF(under_table) LEAF(under_callback)
LEAF(under_handler) LEAF(under_sledless) LEAF(under_tail) LEAF(under_packed)
struct Base {{ virtual void act() = 0; }};
struct Derived : Base {{ KEEP void act() override {{ under_virtual(); GO_ON; }} }} derived;
Base *volatile base = &derived;
static KEEP void pointed() {{ under_pointer(); GO_ON; }}
static KEEP void tabled() {{ under_table(); GO_ON; }}
static KEEP void packed() {{ under_packed(); GO_ON; }}
void (*volatile pointer)(), (*volatile table[])() = {{0, tabled}};
volatile struct __attribute__((packed)) {{ char odd; void (*call)(); }} record = {{1, packed}};
static KEEP int compare(const void *, const void *) {{ under_callback(); return 0; }}
volatile sig_atomic_t handled, armed;
static KEEP void handler(int) {{ if (armed && !handled) under_handler(), handled = 1; }}
NO_SLEDS void inner() {{ under_sledless(); GO_ON; }}
NO_SLEDS void outer() {{ inner(); }}
FN void jumps() {{ under_tail(); }}
FN void rare() {{
  static int pair[2];
  base->act(), pointer(), table[1](), record.call(), qsort(pair, 2, sizeof *pair, compare);
  outer(), jumps();
  GO_ON;
}}
FN void root(int i) {{
  early();
  if (i == {LAPS - 2}) rare();
  if (i == {LAPS - 1}) for (armed = 1; !handled;) continue;
  GO_ON;
}}
int main() {{
  for (int i = 0; i < {LAPS}; i++) {{
    if (i == {LAPS - 2}) pointer = pointed;
    if (i == {LAPS - 1}) signal(SIGALRM, handler), ualarm(50000, 50000);
    root(i);
  }}
  signal(SIGALRM, SIG_IGN);
}}
"""
LATE_PATHS = [
    "rare;Derived::act;under_virtual",
    "rare;pointed;under_pointer",
    "rare;tabled;under_table",
    "rare;packed;under_packed",
    "rare;compare;under_callback",
    "rare;under_sledless",
    "rare;jumps;under_tail",
    "handler;under_handler",
]


def check_late_paths(bench, *flags):
    paths = bench.profile(bench.build(LATE, *flags)).paths
    assert [paths.get(f"root;{path}") for path in LATE_PATHS] == [1] * len(LATE_PATHS), paths
    assert paths["root;early"] == LAPS
