"""Signal handlers that strike in the middle of a hook. The loops do little but run hooks."""

import pytest

SIGNALS = """
static volatile long handled, laps;
static sigjmp_buf again;
LEAF(in_handler) LEAF(leaf)
FN void middle() { leaf(); }
FN void handler(int) { in_handler(); handled = handled + 1; ESCAPE; }
INLINE void timer(long microseconds) {
  itimerval every = {{0, microseconds}, {0, microseconds}};
  setitimer(ITIMER_REAL, &every, 0);
}
FN void root() {
  if (!sigsetjmp(again, 1)) timer(100);
  while (handled < 3000) { middle(); laps = laps + 1; }
  timer(0);
  signal(SIGALRM, SIG_IGN);
  GO_ON;
}
int main(int count, char **) {
  char other[1 << 16];
  stack_t stack = {other, 0, sizeof other};
  sigaltstack(&stack, 0);
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = count > 1 ? SA_ONSTACK : 0;
  sigaction(SIGALRM, &action, 0);
  root();
  printf("%ld %ld", handled, laps);
}
"""


@pytest.mark.parametrize("stack", [[], ["alternate"]])
@pytest.mark.parametrize("escape", ["", "siglongjmp(again, 1)"])
def test_signals_that_strike_inside_hooks(bench, stack, escape):
    report = bench.profile(bench.build(SIGNALS, f"-DESCAPE={escape}"), *stack, same_output=False)
    handled, laps = map(int, report.process.stdout.split())
    calls = report.calls
    assert (calls["root"], calls["handler"], calls["in_handler"]) == (1, handled, handled)
    assert laps <= calls["leaf"] <= calls["middle"] <= laps + handled * bool(escape)
    interrupted = {path.partition(";handler")[0] for path in report.paths}
    assert interrupted == {"root", "root;middle", "root;middle;leaf"}


def test_a_handler_that_is_itself_a_root(bench):
    report = bench.profile(
        bench.build(SIGNALS, "-DESCAPE="), roots=["handler", "middle"], same_output=False
    )
    handled, laps = map(int, report.process.stdout.split())
    assert report.calls == {"handler": handled, "in_handler": handled, "middle": laps, "leaf": laps}


def test_a_handler_that_is_a_root_strikes_as_another_root_is_first_entered(bench):
    """With no lingering, each entry switches the sleds on, and signals wait for its end."""
    source = """
        #include <utility>
        template <int n> KEEP void leaf() { asm volatile("" :: "r"(n)); }
        template <int n> KEEP void root() { leaf<n>(); GO_ON; }
        FN void handler(int) { GO_ON; }
        template <int n> INLINE void once() { ualarm(5 + n, 0); root<n>(); }
        template <int... n> INLINE void all(std::integer_sequence<int, n...>) { (once<n>(), ...); }
        int main() { signal(SIGALRM, handler); all(std::make_integer_sequence<int, 60>()); }"""
    program = bench.build(source, "-std=c++17")
    calls = bench.profile(program, roots=["root", "handler"], options=["--linger", "0"]).calls
    assert (calls["root"], calls["leaf"]) == (60, 60)


BUSY = """
static volatile long turns;
LEAF(leaf) LEAF(in_handler)
FN void root() { while (turns < TURNS) leaf(); GO_ON; }
INLINE void after(long microseconds, void (*handler)(int)) {
  itimerval timer = {{}, {0, microseconds}};
  signal(SIGALRM, handler);
  setitimer(ITIMER_REAL, &timer, 0);
}
"""


@pytest.mark.parametrize("ending", ["exit(0)", "_exit(0)", "abort()"])
def test_a_handler_that_ends_the_process(bench, ending):
    program = bench.build(
        f"""{BUSY}
        FN void handler(int) {{ in_handler(); {ending}; }}
        FN void arm() {{ after(500, handler); root(); GO_ON; }}
        int main() {{ for (int i = 0; i < 20; i++) fork() ? (void)wait(0) : arm(); }}""",
        "-DTURNS=1",
    )
    assert bench.profile(program, roots=["arm"]).calls["in_handler"] == 20


def test_a_handler_that_forks(bench):
    program = bench.build(
        f"""{BUSY}
        static volatile bool child;
        static volatile int failures;
        LEAF(in_child)
        FN void handler(int) {{
          int status;
          if (turns >= TURNS) return;
          if (!fork()) child = true, turns = TURNS;
          else failures = failures + (wait(&status) < 0 || status), turns = turns + 1;
          if (!child) after(300, handler);
        }}
        FN void outer() {{
          after(300, handler);
          root();
          for (int i = 0; child && i < 1000; i++) in_child();
        }}
        int main() {{ outer(); return failures; }}""",
        "-DTURNS=60",
    )
    report = bench.profile(program, roots=["outer"])
    assert (report.calls["handler"] >= 60, report.paths["outer;in_child"]) == (True, 60_000)


PRE_EMPTIVE = f"""{BUSY}
static ucontext_t contexts[FIBERS];
static volatile bool worked;
static long slice = 50, running;
HANDLER void handler(int) {{
  // On a slow machine a short slice is over before the fiber has reached any hook.
  slice = worked ? slice * 7 / 8 + 6 : slice < 10000 ? slice * 2 : slice;
  turns = turns + worked;
  worked = false;
  long from = running;
  running = (running + 1) % FIBERS;
  after(slice, handler);
  swapcontext(&contexts[from], &contexts[running]);
}}
FN void work();
FN void other() {{
  sigset_t none = {{}};
  sigprocmask(SIG_SETMASK, &none, 0);
  for (;;) work();
}}
NO_SLEDS void make_fiber(int number, void *stack, size_t bytes) {{
  getcontext(&contexts[number]);
  contexts[number].uc_stack = {{stack, 0, bytes}};
  // swapcontext sets the mask before it switches stacks.
  sigaddset(&contexts[number].uc_sigmask, SIGALRM);
  makecontext(&contexts[number], other, 0);
}}
"""


@pytest.mark.parametrize("handler", ["FN", "NO_SLEDS"])
def test_pre_emptive_fibers_run_to_their_end(bench, handler):
    program = bench.build(
        f"""{PRE_EMPTIVE}
        FN void step() {{ leaf(); worked = true; }}
        FN void first() {{ while (turns < TURNS) step(); }}
        FN void outer() {{ after(50, handler); first(); signal(SIGALRM, SIG_IGN); GO_ON; }}
        int main() {{ make_fiber(1, malloc(1 << 18), 1 << 18); outer(); }}""",
        "-DFIBERS=2",
        "-Dwork=step",
        "-DTURNS=5000",
        f"-DHANDLER={handler}",
    )
    report = bench.profile(program, roots=["outer"])
    assert report.root["invocations"] == 1
    assert report["open_calls"] == []
    assert report.warns("switched to another fiber")


@pytest.mark.parametrize("handler", ["FN", "NO_SLEDS"])
@pytest.mark.parametrize("stack", ["malloc(BYTES)", "in_main[i]"])
def test_pre_emptive_fibers_that_each_call_the_root(bench, stack, handler):
    program = bench.build(
        f"""{PRE_EMPTIVE}
        enum {{ BYTES = 1 << 16 }};
        FN void deep(int levels) {{ levels ? deep(levels - 1) : leaf(); worked = true; }}
        FN void outer() {{ for (int i = 0; i < 50; i++) deep(turns % 100); GO_ON; }}
        int main() {{
          char in_main[FIBERS][BYTES];
          for (int i = 1; i < FIBERS; i++) make_fiber(i, {stack}, BYTES);
          after(50, handler);
          while (turns < TURNS) outer();
          signal(SIGALRM, SIG_IGN);
        }}""",
        "-DFIBERS=4",
        "-Dwork=outer",
        "-DTURNS=5000",
        f"-DHANDLER={handler}",
    )
    report = bench.profile(program, roots=["outer"])
    assert [root["name"] for root in report["roots"]] == ["outer"]
    assert report.warns("switched to another fiber")


def test_the_time_of_a_handler_is_never_taken_for_the_runtimes(bench):
    program = bench.build(
        f"""{BUSY}
        FN void handler(int) {{ usleep(2000); turns = turns + 1; after(1000, handler); }}
        FN void outer() {{ after(1000, handler); root(); signal(SIGALRM, SIG_IGN); GO_ON; }}
        int main() {{ outer(); }}""",
        "-DTURNS=40",
    )
    report = bench.profile(program, roots=["outer"], options=["--timing", "all"])
    assert report.root["raw_total_ns"] >= 80_000_000
