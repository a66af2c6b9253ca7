/* The compiler emits calls to these for copies of structs. They are hidden, so the runtime binds to
 * them and the program does not: libc's versions use vector registers. */
#include <stddef.h>

void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);

/* The volatile keeps the loops from being turned back into calls. */
void *memcpy(void *to, const void *from, size_t bytes) {
  for (size_t i = 0; i < bytes; i++)
    ((volatile char *)to)[i] = ((const char *)from)[i];
  return to;
}

void *memset(void *to, int value, size_t bytes) {
  for (size_t i = 0; i < bytes; i++)
    ((volatile char *)to)[i] = (char)value;
  return to;
}
