/* Modules that are linked together share one variable, but a plugin may have its own. Each module's
 * constructor says where its variable is, some time after we hear of the module. The same section
 * has the words that want the hook. */
#include "tree/tags.h"

#include <stddef.h>

#include "base/system.h"
#include "patch/modules.h"

#define MOST_VARIABLES 8
#define WANTS_HOOK 1

/* Relaxed throughout: threads that look at once store the same values, and every offset that has
 * ever been stored leads into the static thread-local block. */
static intptr_t offsets[MOST_VARIABLES];
static bool stale;

void tags_look_again(void) { __atomic_store_n(&stale, true, __ATOMIC_RELAXED); }

NOT_INLINED static void look(void) {
  __atomic_store_n(&stale, false, __ATOMIC_RELAXED);
  intptr_t found[MOST_VARIABLES] = {0};
  for (const struct module *module = modules_first(); module < modules_end(); module++) {
    if (!module->end || !module->tag_word_count)
      continue;
    intptr_t offset = 0;
    for (uint64_t i = 0; !module->may_vanish && i < module->tag_word_count; i++) {
      volatile intptr_t *word = (volatile intptr_t *)&module->tag_words[i];
      if (*word == WANTS_HOOK)
        *word = (intptr_t)tags_work_hook;
      else if (!offset && *word != (intptr_t)tags_work_hook)
        offset = *word;
    }
    if (!offset)
      tags_look_again();
    int place = 0;
    while (place < MOST_VARIABLES - 1 && found[place] && found[place] != offset)
      place++;
    found[place] = offset ? offset : found[place];
  }
  for (int i = 0; i < MOST_VARIABLES; i++)
    __atomic_store_n(&offsets[i], found[i], __ATOMIC_RELAXED);
}

const uint8_t *tags_current(void) {
  if (__atomic_load_n(&stale, __ATOMIC_RELAXED))
    look();
  for (int i = 0; i < MOST_VARIABLES; i++) {
    intptr_t offset = __atomic_load_n(&offsets[i], __ATOMIC_RELAXED);
    if (!offset)
      break;
    const uint8_t *tag = arch_thread_pointer() + offset;
    if (tag[0])
      return tag;
  }
  return (const uint8_t *)"";
}

static uint8_t letter(const uint8_t *tag, int at) { return at < DP_TAG_BYTES - 1 ? tag[at] : 0; }

NOT_INLINED void tags_copy(uint8_t *to, const uint8_t *tag) {
  for (int at = 0, going = 1; at < DP_TAG_BYTES; at++)
    going = to[at] = going ? letter(tag, at) : 0;
}

bool tags_equal(const uint8_t *one, const uint8_t *other) {
  int at = 0;
  while (letter(one, at) && letter(one, at) == letter(other, at))
    at++;
  return letter(one, at) == letter(other, at);
}

NOT_INLINED bool tags_match(const uint8_t *glob, const uint8_t *tag) {
  const uint8_t *after_star = NULL;
  for (int at = 0, star_until = 0; letter(tag, at);) {
    if (*glob == '*') {
      after_star = ++glob;
      star_until = at;
    } else if (*glob == '?' || *glob == letter(tag, at)) {
      glob++;
      at++;
    } else if (after_star) {
      glob = after_star;
      at = ++star_until;
    } else {
      return false;
    }
  }
  while (*glob == '*')
    glob++;
  return !*glob;
}
