"""A program waits for a plan that deepprof is working on, though /proc tells it nothing."""

import sys

# It keeps Python's lock all the while, as a long call into a library may.
SLOW_DEEPPROF = """
import ctypes, runpy
from deepprof.record.plan.server import PlanServer
plan = PlanServer.plan
def slow_plan(self, index, module, request):
    if module.path.endswith("plugin.so"):
        ctypes.PyDLL(None).sleep(2)
    return plan(self, index, module, request)
PlanServer.plan = slow_plan
runpy.run_module("deepprof", run_name="__main__")
"""


def test_a_program_that_cannot_read_proc(bench):
    bench.build("LEAF(plugged)\n", "-shared", "-fPIC", name="plugin.so")
    source = """
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        // The loader reads a file's header in one larger piece, and /proc is read in small ones.
        sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_read, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32), BPF_JUMP(BPF_JMP | BPF_JGT, 512, 1, 0),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        FN void root(void (*call)()) { call(); GO_ON; }
        int main() {
          sock_fprog filter = {6, rules};
          if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter)) abort();
          root((void (*)())dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged"));
        }"""
    program = bench.build(source)
    done = bench.run(sys.executable, "-c", SLOW_DEEPPROF, "run", "--root", "root", "--", program)
    assert done.returncode == 0, done.stderr
    assert bench.report().paths == {"root": 1, "root;plugged": 1}
