"""Turns format.h into a module for cffi, at build time: parsing it would slow every command.

Usage: declare.py FORMAT_H OUTPUT
"""

import re
import sys
from pathlib import Path

import cffi

_LIBC = """
int pthread_mutexattr_init(void *);
int pthread_mutexattr_setpshared(void *, int);
int pthread_mutexattr_setrobust(void *, int);
int pthread_mutex_init(void *, void *);
int pthread_mutex_lock(void *);
int pthread_mutex_unlock(void *);
int fallocate(int, int, long, long);
int mprotect(void *, size_t, int);
void *mmap(void *, size_t, int, int, int, long);
int munmap(void *, size_t);
int setns(int, int);
long ptrace(int, int, void *, void *);
long syscall(long, ...);
"""

header = Path(sys.argv[1]).read_text(encoding="utf-8")
ffi = cffi.FFI()
ffi.cdef(re.sub(r"(?m)^#(pragma|include).*", "", header) + _LIBC)
ffi.set_source("declarations", None)
ffi.emit_python_code(sys.argv[2])
