"""A thread that is in a system call is stopped only if the call cannot tell."""

from contextlib import closing
from pathlib import Path

import psutil
import pytest
from attaching import START, start
from harness import eventually
from toolchains import on_x86

from deepprof.record.process.safe_points import candidates, would_be_cut_short
from deepprof.record.process.target import Target

pytestmark = on_x86

# `near` and `far` are the ends of a socket, unless the case makes them something else.
RAW = "terminal(); modes.c_lflag &= ~ICANON; modes.c_cc[VMIN] = {}; tcsetattr(near, 0, &modes);"
HALF = 'write(far, "12345", 5);'
PARTLY_DONE = {
    "sendfile": "sendfile(near, file, 0, sizeof much)",
    "pwritev2": "pwritev2(near, &all, 1, -1, 0)",
    "sendmmsg": "sendmmsg(near, messages, 1, 0)",
    "splice": "pipe(ends); fcntl(ends[1], F_SETPIPE_SZ, 1 << 20); write(ends[1], much, 1 << 20);"
    "splice(ends[0], 0, near, 0, 1 << 20, 0)",
    "low_water": f"setsockopt(near, SOL_SOCKET, SO_RCVLOWAT, &ten, 4); {HALF} read(near, much, 10)",
    "wait_all": f"{HALF} recv(near, much, 10, MSG_WAITALL)",
    "connect": 'sockaddr name = {AF_UNIX, "listening"}; far = socket(AF_UNIX, SOCK_STREAM, 0);'
    "unlink(name.sa_data); bind(far, &name, sizeof name); listen(far, 0);"
    "while (!connect(socket(AF_UNIX, SOCK_STREAM, 0), &name, sizeof name))",
    "recvmmsg": f"{HALF} recvmmsg(near, messages, 2, 0, 0)",
    "raw_terminal": f"{RAW.format(10)} {HALF} read(near, much, 10)",
}
HARMLESS = {
    "read": "read(near, much, 10)",
    "recvmsg": "recvmsg(near, &messages->msg_hdr, 0)",
    "wait_for_one": "recvmmsg(near, messages, 2, MSG_WAITFORONE, 0)",
    "pipe": "pipe(ends); read(ends[0], much, 10)",
    "eventfd": "read(eventfd(0, 0), much, 8)",
    "epoll": "epoll_wait(epoll_create(1), (epoll_event *)much, 1, -1)",
    "line": "terminal(); read(near, much, 10)",
    "key": f"{RAW.format(1)} read(near, much, 10)",
}
CASES = "".join(
    f'if (!strcmp((char *)name, "{name}")) {{ {code}; }}\n'
    for name, code in (PARTLY_DONE | HARMLESS).items()
)
SOURCE = rf"""{START}
#include <pty.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
// Without sleds, it has no room for a pad near it, so its probe needs all threads stopped.
asm(R"(.text; .balign 64; .type before, @function; .type wide, @function; .type after, @function
  before: .rept 100; inc %eax; .endr; ret; .size before, . - before
  wide: push %rbx; push %rbp; pop %rbp; pop %rbx; nop; ret; .size wide, . - wide
  after: .rept 100; inc %eax; .endr; ret; .size after, . - after)");
extern "C" void wide();
char much[8 << 20];
int ends[2], near, far, ten = 10;
iovec all = {{much, sizeof much}};
mmsghdr messages[2] = {{{{{{0, 0, &all, 1}}}}, {{{{0, 0, &all, 1}}}}}};
termios modes;
void terminal() {{ if (openpty(&far, &near, 0, 0, 0) || tcgetattr(near, &modes)) abort(); }}
void *block(void *name) {{
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends), near = ends[0], far = ends[1];
  int file = memfd_create("much", 0);
  ftruncate(file, sizeof much);
  {CASES}
  _exit(1);
}}
int main(int, char **words) {{
  pthread_t thread;
  pthread_create(&thread, 0, block, words[1]);
  for (say("ready");; usleep(1000)) root(), wide();
}}
"""


@pytest.fixture(scope="module")
def program(shared_bench):
    return shared_bench.folder / shared_bench.build(SOURCE, "-w", sleds=[])


def blocked(bench, program, case):
    """The process, and its thread that waits."""
    process = start(bench, program, case)
    [tid] = {int(task.name) for task in Path(f"/proc/{process.pid}/task").iterdir()} - {process.pid}
    folder = Path(f"/proc/{process.pid}/task/{tid}")
    eventually(
        lambda: (
            ") S " in (folder / "stat").read_text()
            and (folder / "syscall").read_text().split()[0] not in ("running", "202")
        ),
        "it waits",
    )
    return process, tid


def attach(bench, process):
    roots = ("--root", "root", "--root", "wide")
    done = bench.deepprof("attach", "-p", process.pid, *roots, "--count", 10)
    assert (done.returncode, process.poll()) == (0, None), done.stderr
    return bench.report()


@pytest.mark.parametrize("case", PARTLY_DONE)
def test_a_call_that_is_partly_done_is_left_alone(bench, program, case):
    process, _ = blocked(bench, program, case)
    assert attach(bench, process).warns("would cut short")


@pytest.mark.parametrize("case", HARMLESS)
def test_an_ordinary_wait_holds_nothing_up(bench, program, case):
    process, tid = blocked(bench, program, case)
    with closing(Target(process.pid)) as target:
        assert candidates(target, strict=True) == [tid]
        assert not would_be_cut_short(target)
    assert attach(bench, process).paths["wide"]


def test_a_thread_that_runs_in_the_kernel_is_left_alone(bench):
    source = f"""{START}
        #include <sys/random.h>
        char much[8 << 20];
        void *draw(void *) {{
          while (getrandom(much, sizeof much, 0) == sizeof much) {{}}
          _exit(1);
        }}
        int main() {{
          pthread_t thread;
          pthread_create(&thread, 0, draw, 0);
          for (say("ready");; usleep(20000)) root();
        }}"""
    process = start(bench, bench.build(source))
    eventually(lambda: psutil.Process(process.pid).cpu_times().system > 0.2, "it has run")
    done = bench.deepprof("attach", "-p", process.pid, "--root", "root", "--count", 10)
    assert (done.returncode, process.poll()) == (0, None), done.stderr
