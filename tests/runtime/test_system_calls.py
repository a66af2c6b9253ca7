"""The manual lists the runtime's system calls, for those who write seccomp filters."""

import re

from harness import TOP

NATIVE = TOP / "native"
ONLY_ATTACHED = {"control.c", "handover.c", "keeper.c", "privileges.c", "bootstrap.S"}


def listed(when):
    [row] = re.findall(rf"(?m)^\| {when}.*", (TOP / "docs" / "limits.md").read_text())
    return set(re.findall(r"`(\w+)`", row))


def in_source(attached):
    files = [file for file in NATIVE.rglob("*.[chS]") if (file.name in ONLY_ATTACHED) == attached]
    code = re.sub(r"(?s)/\*.*?\*/", "", "".join(file.read_text() for file in files))
    return set(re.findall(r"(?:SYSTEM\(|arch_syscall\(|system +|[$#])SYS_(\w+)", code))


def test_the_list_is_that_of_the_source():
    assert listed("always") == in_source(attached=False)
    assert listed("attached") == in_source(attached=True) - listed("always")


def test_a_filter_may_kill_on_all_others(bench):
    allowed = "".join(f"#ifdef SYS_{name}\nALLOW({name})\n#endif\n" for name in listed("always"))
    source = f"""
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #define ALLOW(name) \\
          BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        sock_filter rules[] = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        {allowed}
          ALLOW(brk) ALLOW(fstat) ALLOW(getrandom) // for dlopen
          BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)}};
        LEAF(leaf)
        FN void root(void (*call)()) {{ call(); GO_ON; }}
        int main() {{
          sock_fprog filter = {{sizeof rules / sizeof *rules, rules}};
          if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &filter)) abort();
          for (int i = 0; i < 10000; i++) root(leaf);
          root((void (*)())dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged"));
          while (IS_ON(leaf)) continue; // until the watcher has had its turn
        }}"""
    bench.build("LEAF(plugged)\n", "-shared", "-fPIC", name="plugin.so")
    report = bench.profile(bench.build(source), options=["--linger", "1ms"])
    assert report.process.returncode == 0
    assert report.paths == {"root": 10_001, "root;leaf": 10_000, "root;plugged": 1}
