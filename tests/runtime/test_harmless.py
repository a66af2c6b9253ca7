"""The program runs as it does alone, whatever it does, and whatever happens to deepprof."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from harness import DEEPPROF, PROFILE, eventually

ROOT = """
LEAF(leaf)
FN void root() { leaf(); GO_ON; }
"""
ONCE = {"root": 1, "root;leaf": 1}
RUN = (DEEPPROF, "run", "--root", "root", "--")

DENY = """
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
INLINE void deny(unsigned call) {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  sock_fprog filter = {4, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter)) abort();
}
"""


def test_descriptors_signals_children_and_environment_are_its_own(bench):
    program = bench.build(r"""
        #include <dirent.h>
        #include <malloc.h>
        #include <sys/single_threaded.h>
        FN void look() {
          printf("heap %zu, alone %d\n", mallinfo2().uordblks, __libc_single_threaded);
          for (int descriptor = 0; descriptor < 256; descriptor++)
            if (fcntl(descriptor, F_GETFD) >= 0) printf("descriptor %d\n", descriptor);
          printf("children %d\n", waitpid(-1, 0, WNOHANG | __WALL));
          char line[4096];
          FILE *status = fopen("/proc/self/status", "r"), *maps = fopen("/proc/self/maps", "r");
          while (fgets(line, sizeof line, status))
            if (strstr(line, "SigBlk") || strstr(line, "SigIgn") || strstr(line, "SigCgt"))
              fputs(line, stdout);
          while (fgets(line, sizeof line, maps))
            if (strstr(line, " rwx")) puts("writable code");
          fclose(status), fclose(maps);
        }
        FN void root() { look(); GO_ON; }
        int main(int, char **, char **variables) {
          look(), root(), look();
          for (; *variables; variables++)
            if (!strstr(*variables, "LD_PRELOAD=") && !strstr(*variables, "DEEPPROF_CHANNEL="))
              puts(*variables);
          for (int letter; (letter = getchar()) != EOF;) putchar(letter);
        }
    """)

    def unusual_signals():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

    with open(__file__) as extra:
        report = bench.profile(
            program,
            env={"LANG": "C", "LC_CTYPE": "C"},
            input="from stdin",
            pass_fds=[extra.fileno()],
            preexec_fn=unusual_signals,
        )
    assert report.paths == {"root": 1, "root;look": 1}
    assert report.process.stdout.endswith("from stdin")


def test_sigpipe_stays_ignored_if_the_shell_ignores_it(bench):
    program = bench.build(f"{ROOT} int main() {{ root(); raise(SIGPIPE); return 3; }}")
    for trap, status in (("trap '' PIPE", 3), (":", 128 + signal.SIGPIPE)):
        assert (
            bench.run("sh", "-c", f"{trap}; {' '.join(RUN)} {program}; exit $?").returncode
            == status
        )


@pytest.mark.parametrize("name", ["SIGALRM", "SIGRTMIN"])
def test_the_program_may_signal_its_own_group(bench, name):
    program = bench.build(f"""{ROOT}
        static volatile int received;
        int main() {{
          signal({name}, [](int) {{ received = received + 1; }});
          root(), kill(0, {name}), usleep(200000);
          return received;
        }}""")
    report = bench.profile(program, start_new_session=True)
    assert (report.process.returncode, report.paths) == (1, ONCE)


def test_the_last_thread_may_end_by_a_bare_system_call(bench):
    program = bench.build("FN void root() { syscall(SYS_exit, 7); GO_ON; }\nint main() { root(); }")
    assert bench.profile(program).process.returncode == 7


def test_recovering_from_stack_overflows(bench):
    program = bench.build("""
        static sigjmp_buf back;
        FN void root(int n) { if (n) root(n + 1); GO_ON; }
        void *work(void *offset) {
          static char other[1 << 16];
          stack_t stack = {other, 0, sizeof other};
          sigaltstack(&stack, 0);
          asm volatile("" :: "r"(alloca((long)offset)));
          if (!sigsetjmp(back, 1)) root(1);
          return 0;
        }
        int main() {
          struct sigaction action = {};
          action.sa_handler = [](int) { siglongjmp(back, 1); };
          action.sa_flags = SA_ONSTACK;
          sigaction(SIGSEGV, &action, 0);
          int failures = 0;
          for (long offset = 0; offset < 11000; offset += 48) {
            if (!fork()) {
              pthread_t thread;
              pthread_attr_t small;
              pthread_attr_init(&small), pthread_attr_setstacksize(&small, 24576);
              pthread_create(&thread, &small, work, (void *)offset), pthread_join(thread, 0);
              _exit(0);
            }
            int status;
            failures += wait(&status) < 0 || status;
          }
          return failures;
        }""")
    assert bench.profile(program).process.returncode == 0


def test_a_plugin_may_be_unloaded_during_its_last_tail_call(bench):
    bench.build(
        "FN void nap(int file, char *to) { read(file, to, 1); }\n", "-shared", "-fPIC", name="p.so"
    )
    program = bench.build("""
        static int ends[2], tid;
        static char letter;
        FN void root(void *nap) { ((void (*)(int, char *))nap)(ends[0], &letter); GO_ON; }
        void *work(void *nap) { tid = gettid(); root(nap); return 0; }
        NO_SLEDS bool is_reading() {
          char path[64], call[3] = {};
          sprintf(path, "/proc/self/task/%d/syscall", tid);
          int file = open(path, O_RDONLY);
          return read(file, call, 2), close(file), !strcmp(call, "0 ");
        }
        int main() {
          void *plugin = dlopen("./p.so", RTLD_NOW);
          pthread_t thread;
          pipe(ends), pthread_create(&thread, 0, work, dlsym(plugin, "nap"));
          EVENTUALLY(is_reading());
          dlclose(plugin), write(ends[1], "x", 1), pthread_join(thread, 0);
          putchar(letter);
        }""")
    assert bench.profile(program).paths == {"root": 1, "root;nap": 1}


def test_the_program_may_drop_its_code_pages(bench):
    program = bench.build("""
        __attribute__((aligned(4096))) LEAF(leaf)
        __attribute__((aligned(4096))) FN void root() { leaf(); GO_ON; }
        int main() { root(); madvise((void *)leaf, 4096, MADV_DONTNEED); root(); }""")
    assert bench.profile(program, options=["--linger", "0"]).paths["root;leaf"] == 2


def test_backtraces_are_unchanged(bench):
    program = bench.build("""
        #include <execinfo.h>
        FN void inner() {
          void *frames[32];
          for (int i = 0, count = backtrace(frames, 32); i < count; i++)
            printf("%lx ", (long)frames[i] & 0xfff);
        }
        FN void hop() { inner(); }
        FN void root() { hop(); GO_ON; }
        int main() { root(); }""")
    assert bench.profile(program).paths["root;hop;inner"] == 1


@pytest.mark.parametrize(
    "act",
    [
        "for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor)",
        'clearenv(); chdir("/")',
        'chroot("."); setgid(65534); setuid(65534)',
        "mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)",
        "rlimit limit = {64 << 20, 64 << 20}; setrlimit(RLIMIT_AS, &limit)",
        "rlimit limit = {0, 0}; setrlimit(RLIMIT_NOFILE, &limit); setrlimit(RLIMIT_FSIZE, &limit)",
    ],
    ids=["closes", "clears", "drops-privileges", "locks", "limits-memory", "limits-files"],
)
def test_recording_survives_what_a_program_does_to_itself(bench, act):
    program = bench.build(f"{ROOT} int main() {{ {act}; root(); return !malloc(20 << 20); }}")
    report = bench.profile(program)
    assert (report.paths, report["warnings"]) == (ONCE, [])


def test_no_thread_keeps_privileges_that_the_program_gave_up(bench):
    program = bench.build(f"""{ROOT}
        #include <glob.h>
        #include <sys/stat.h>
        NO_SLEDS bool all_alike() {{
          glob_t threads;
          glob("/proc/self/task/*", 0, 0, &threads);
          struct stat owner;
          bool alike = true;
          for (size_t i = 0; i < threads.gl_pathc; i++)
            alike &= stat(threads.gl_pathv[i], &owner) || owner.st_uid == getuid();
          return alike;
        }}
        int main() {{
          root();
          setuid(65534);
          printf("%d", EVENTUALLY((root(), all_alike())));
        }}""")
    assert bench.profile(program, options=["--linger", "1h"]).process.stdout == "1"


def test_main_thread_may_end_first(bench):
    program = bench.build(f"""{ROOT}
        void *work(void *) {{ usleep(400000); root(); puts("last"); return 0; }}
        pthread_t thread;
        int main() {{ root(); pthread_create(&thread, 0, work, 0); pthread_exit(0); }}
    """)
    assert bench.profile(program, options=["--linger", "1h"]).paths["root;leaf"] == 2


def test_the_programs_own_preload_comes_first(bench):
    bench.build("FN int rand() noexcept { return 42; }\n", "-shared", "-fPIC", name="own.so")
    program = bench.build('FN void root() { printf("%d", rand()); GO_ON; }\nint main() { root(); }')
    report = bench.profile(program, env={"LD_PRELOAD": "./own.so"})
    assert (report.process.stdout, report.paths) == ("42", {"root": 1, "root;rand": 1})


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        ("deny(SYS_mprotect)", "denied making code writable"),
        ("deny(SYS_mremap)", "could not get memory"),
        ("rlimit limit = {1, 1}; setrlimit(RLIMIT_AS, &limit)", "could not get memory"),
    ],
)
def test_the_runtime_gives_up_and_says_why(bench, act, reason):
    program = bench.build(f"""{DENY}
        FN int root(int n) {{ int below = n ? root(n - 1) : 0; GO_ON; return below + 1; }}
        int main() {{
          puts("start");
          {act};
          errno = 7;
          int depth = root(2000);
          printf("%d %d", depth, errno);
        }}
    """)
    report = bench.profile(program)
    assert report.warns(reason)
    assert reason in report.process.stderr
    assert not report.warns("never called")


def test_a_system_that_denies_all_patching_is_not_taken_for_a_debugger(bench):
    source = f"""{ROOT}
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        int main(int count, char **words) {{
          if (count > 1) return root(), 0;
          sock_filter rules[] = {{
              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
              BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 3),
              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32), BPF_JUMP(BPF_JMP | BPF_JSET, PROT_EXEC, 0, 1),
              BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)}};
          sock_fprog filter = {{6, rules}};
          if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter)) abort();
          execl(words[0], words[0], "again", nullptr);
        }}"""
    report = bench.profile(bench.build(source))
    assert report.warns("denied making code writable")
    assert not report.warns("debugger")


def test_without_a_watcher_thread_recording_goes_on(bench):
    report = bench.profile(bench.build(f"{DENY}{ROOT} int main() {{ deny(SYS_clone); root(); }}"))
    assert report.paths == ONCE
    assert report.warns("no thread could be started")


def test_a_program_that_cannot_reach_the_shared_memory_runs_alone(bench):
    program = bench.build(f'{ROOT} int main() {{ root(); puts("ran"); }}')
    done = bench.deepprof(*RUN[1:], "env", "DEEPPROF_CHANNEL=/dev/null", program)
    assert done.stdout == "ran\n"
    assert "no profile was written" in done.stderr


def test_a_program_that_overwrites_the_shared_memory_gets_a_warning(bench):
    program = bench.build(rf"""{ROOT}
        int main() {{
          root();
          FILE *maps = fopen("/proc/self/maps", "r");
          char line[999];
          for (char *from, *to; fgets(line, sizeof line, maps);)
            if (strstr(line, "memfd:deepprof") && strstr(line, "rw-s")
                && !strstr(line, " 00000000 ") && sscanf(line, "%p-%p", &from, &to))
              memset(from, 0xa5, to - from);
          syscall(SYS_exit_group, 0);
        }}
    """)
    assert bench.profile(program).warns("had been overwritten")


WAITING = f"""{ROOT}
FN void busy() {{
  rendezvous("inside");
  printf("%d\\n", EVENTUALLY(!IS_ON(leaf) && !IS_ON(busy)));
}}
int main() {{ root(); busy(); root(); puts("finished"); }}
"""


def test_sleds_go_off_when_deepprof_is_killed_and_nothing_is_left(bench):
    temporary = bench.folder / "tmp"
    temporary.mkdir()
    command = (*RUN[:-1], "--root", "busy", "--", bench.build(WAITING))
    deepprof = bench.start(*command, env=os.environ | {"TMPDIR": str(temporary)})
    pid = int(deepprof.stdout.readline().split()[1])
    shared = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "rw-s" in line]
    assert shared
    assert all("/memfd:deepprof" in line for line in shared)
    descriptors = Path(f"/proc/{deepprof.pid}/fd").iterdir()
    memfd = next(f.stat() for f in descriptors if "memfd" in str(f.readlink()))
    assert stat.S_IMODE(memfd.st_mode) == 0o600

    deepprof.kill()
    assert deepprof.communicate("\n")[0] == "1\nfinished\n"
    assert not list(temporary.iterdir())
    assert not list(bench.folder.glob(".deepprof*"))


def test_the_program_does_not_wait_for_a_stopped_deepprof(bench):
    bench.build("LEAF(plugged)\n", "-shared", "-fPIC", name="plugin.so")
    program = bench.build(f"""{ROOT}
        int main() {{
          rendezvous("ready");
          for (int i = 0; i < 1000000; i++) root();
          ((void (*)())dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged"))();
          puts("finished");
        }}""")
    deepprof = bench.start(*RUN, program)
    deepprof.stdout.readline()
    deepprof.send_signal(signal.SIGSTOP)
    os.waitpid(deepprof.pid, os.WUNTRACED)
    deepprof.stdin.write("\n")
    assert deepprof.stdout.readline() == "finished\n"
    deepprof.send_signal(signal.SIGCONT)
    assert deepprof.wait() == 0
    assert bench.report().paths["root;leaf"] == 1_000_000
    assert bench.report().warns("while deepprof was stopped")


COUNTS_SIGNALS = f"""{ROOT}
static volatile int received;
int main() {{
  for (int number : (int[]){{SIGINT, SIGTERM}})
    signal(number, [](int) {{ received = received + 1; }});
  root();
  printf("ready\\n"), fflush(stdout);
  EVENTUALLY(received);
  usleep(300000);
  return 40 + received;
}}
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once_and_gives_a_profile(bench, number, send):
    deepprof = bench.start(*RUN, bench.build(COUNTS_SIGNALS, "-w"))
    deepprof.stdout.readline()
    send(deepprof.pid, number)
    assert deepprof.wait() == 41
    assert bench.report().paths == ONCE


@pytest.mark.parametrize(
    ("death", "number"),
    [
        ("*(volatile int *)8 = 1", signal.SIGSEGV),
        ("abort()", signal.SIGABRT),
        ("raise(SIGKILL)", signal.SIGKILL),
    ],
)
def test_a_crash_loses_nothing_and_shows_the_open_calls(bench, death, number):
    program = bench.build(f"""
        LEAF(leaf)
        FN void fatal(int i) {{ leaf(); if (i == 999) {death}; GO_ON; }}
        FN void root(int i) {{ fatal(i); GO_ON; }}
        int main() {{ for (int i = 0;; i++) root(i); }}""")
    report = bench.profile(program)
    assert report.process.returncode == -number
    assert report.paths == {"root": 1000, "root;fatal": 1000, "root;fatal;leaf": 1000}
    assert [call["name"] for call in report["open_calls"]] == ["root", "fatal"]
    assert f"open when the program was killed by {number.name}" in bench.deepprof("report").stdout


def test_a_long_run_is_saved_as_it_goes_and_the_earlier_file_kept(bench):
    (bench.folder / PROFILE).write_text("earlier")
    program = bench.build(f'{ROOT} int main() {{ root(); rendezvous("first"); root(); }}')
    deepprof = bench.start(*RUN, program)
    old = bench.folder / f"{PROFILE}.old"
    eventually(lambda: old.exists() and (bench.folder / PROFILE).exists(), "it has saved")
    assert bench.report().paths == ONCE
    assert bench.report().warns("saved while the program was running")
    deepprof.communicate("\n")
    assert bench.report().paths["root"] == 2
    assert old.read_text() == "earlier"


@pytest.mark.parametrize("output", ["missing/out", "/proc/out", ".", "/dev/full", "-", "x" * 253])
def test_an_unwritable_output_is_refused_before_launch(bench, output):
    program = bench.build(f'{ROOT} int main() {{ puts("ran"); }}')
    assert "cannot write" in bench.refusal("run", "--root", "root", "-o", output, "--", program)


def test_a_disk_that_fills_up_harms_no_earlier_file(bench):
    (bench.folder / PROFILE).write_text("earlier")
    # A long invocation leaves spans, whose reading deepprof notes in the shared file.
    program = bench.build('\nFN void root() { rendezvous("ready"); } int main() { root(); }')
    deepprof = bench.start(*RUN, program)
    deepprof.stdout.readline()
    subprocess.run(["prlimit", "--pid", str(deepprof.pid), "--fsize=500"], check=True)
    errors = deepprof.communicate("\n")[1]
    assert deepprof.returncode == 125
    assert f"cannot write {PROFILE}: File too large" in errors
    assert "root: 1 invocation" in errors
    assert [file.read_text() for file in bench.folder.glob("*deepprof*")] == ["earlier"]
