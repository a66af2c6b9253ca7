/* Finding glibc's own functions and variables. A program may define any of their names itself, and
 * a dlsym that fails calls the program's allocator. */
#pragma once

#include <link.h>
#include <pthread.h>
#include <stdint.h>

typedef int module_visitor(struct dl_phdr_info *info, size_t size, void *argument);

/* What libc.so.6 defines under this name; NULL if nothing, or in a static program. */
void *glibc_symbol(const char *name);

/* dl_iterate_phdr, and not a program's cached copy of its answers. */
int glibc_each_module(module_visitor *visit, void *argument);

/* The count of threads whose fall to 0 ends the program, or NULL if it cannot be found. The first
 * call of this, and of the next two, may open a file for a moment. */
unsigned *glibc_thread_count(void);

/* The word that the kernel clears when the thread ends, or NULL if it cannot be found. */
uint32_t *glibc_thread_id(pthread_t thread);

/* Marks the thread as exiting, so that setuid and its kin pass it over. It must not be detached
 * afterwards, which would free it. */
void glibc_exempt_from_setuid(pthread_t thread);
