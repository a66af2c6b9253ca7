"""The example server, run over and over until its stdin closes."""

from harness import TOP, eventually

_SOURCE = f"""
#include <poll.h>
#include <sys/prctl.h>
#include "{TOP / "examples" / "server.cpp"}"
extern "C" int __real_main(int, char **);
extern "C" int __wrap_main(int argc, char **argv) {{
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  for (pollfd input = {{0, POLLIN}}; !poll(&input, 1, 0); fflush(stdout))
    __real_main(argc, argv);
  return 0;
}}
"""


def start_example_server(bench):
    """Gives the process, and the file that has a line of results for each time round."""
    results = bench.folder / "results"
    with results.open("w") as stdout:
        server = bench.start(bench.build(_SOURCE, "-Wl,--wrap=main"), 20000, stdout=stdout)
    eventually(results.read_text, "it has served without deepprof")
    return server, results
