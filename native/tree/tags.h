/* The tags that a program gives its threads through deepprof.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* After a module has been loaded or unloaded. */
void tags_look_again(void);

/* What the functions of deepprof.h that hand work over call. hooks/work.c defines it. */
unsigned long tags_work_hook(int action, unsigned long token);

/* The thread's tag, which is empty if it has none. It ends with a NUL, or at DP_TAG_BYTES. */
const uint8_t *tags_current(void);

/* Into DP_TAG_BYTES, padded with NULs. */
void tags_copy(uint8_t *to, const uint8_t *tag);

bool tags_equal(const uint8_t *one, const uint8_t *other);

/* In the glob, `*` stands for any bytes and `?` for one. */
bool tags_match(const uint8_t *glob, const uint8_t *tag);
