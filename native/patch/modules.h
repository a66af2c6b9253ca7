/* The ELF files loaded in this process. */
#pragma once

#include <link.h>
#include <stdbool.h>

#include "base/format.h"
#include "base/system.h"
#include "patch/code_map.h"
#include "patch/reach.h"

struct module {
  uintptr_t start;
  uintptr_t end; /* 0 in a free slot */
  uintptr_t code_end;
  uintptr_t bias;
  const ElfW(Phdr) * segments;
  uint32_t segment_count;
  uint32_t index; /* in the shared header */
  const uint8_t *unwind_table;
  const volatile intptr_t *tag_words; /* see tags.c */
  uint64_t tag_word_count;

  const struct dp_plan *plan; /* NULL without sleds */
  uintptr_t base;             /* where the plan's offsets count from */
  uint8_t *stubs;
  struct code_map map;
  struct reach reach;
  uintptr_t shadow; /* for sleds that cannot call the stubs themselves */
  size_t shadow_bytes;
  uint8_t *trampolines; /* of this recording's probes */
  struct trampolines *all_trampolines;
  const struct dp_probe_plan *probe_plan; /* for coverage, in place of `plan` */
  struct stubs *probe_stubs;              /* of this recording and earlier ones */
  enum sleds on;
  enum sleds usable; /* SLEDS_NONE once the module has been given up */
  bool torn;         /* being patched; in a forked child, left half done */
  bool permanent;    /* loaded at the start, so never unloaded */
  bool may_vanish;   /* the loader is unmapping some module: do not touch this one */
  bool surrounds;    /* has had another between its segments, as glibc 2.17's loader can */
  bool seen;
  bool asked;         /* for its plan, in this recording */
  bool stubs_written; /* in this recording */
  bool has_wide_probes;
};

/* Grows whenever a module is unloaded. */
extern uint32_t modules_generation;

/* For the link map alone. Gives the module's slot, or NULL if the table is full. */
struct module *modules_add(struct module loaded);
void modules_remove(struct module *module);

/* Tells deepprof where it is, as it is added and when it gets its stubs. */
void modules_publish(const struct module *module);
void modules_forget_published(void);

/* Says in the shared header which program this process runs, and whether it holds a root. */
void modules_describe_process(void);

/* These take no lock, and may be called from a signal handler. */
const struct module *module_at(uintptr_t address);
bool module_has_code(const struct module *module, uintptr_t start, size_t bytes);
bool module_is_readable(const struct module *module, uintptr_t start, size_t bytes);
bool module_is_writable(const struct module *module, uintptr_t address);
/* Whether the loader made the word read-only after filling it in. */
bool module_is_constant(const struct module *module, uintptr_t address);
bool module_has_entry_sled(uintptr_t function);
struct module *modules_first(void);
struct module *modules_end(void); /* some before it are free slots */
const struct dp_sled *module_sled_before(const struct module *module, uintptr_t address);
/* The entry sled at or before `address`. */
const struct dp_sled *module_entry_before(const struct module *module, uintptr_t address);

/* NULL where it is a part of the executable. */
static inline const struct module *modules_runtime(void) {
  return LINKED_STATICALLY ? NULL : module_at((uintptr_t)modules_publish);
}

static inline const struct dp_sled *module_sleds(const struct module *module) {
  return (const struct dp_sled *)(module->plan + 1);
}

static inline bool module_has_cold_part_at(const struct module *module, uintptr_t pc) {
  return module && module->plan && pc - module->bias >= module->plan->cold_start &&
         pc - module->bias < module->plan->cold_end;
}

/* A function's identity, the same in every process. */
static inline uint64_t module_function(const struct module *module, uintptr_t entry_sled) {
  return ((uint64_t)module->index << 32) + (entry_sled - module->base);
}
