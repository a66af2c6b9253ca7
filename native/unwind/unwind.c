#include "unwind/unwind.h"

#include "base/system.h"
#include "patch/memo.h"
#include "patch/sleds.h"
#include "patch/trampolines.h"
#include "unwind/cfi.h"
#include "unwind/returns.h"

#define MOST_SIGNAL_FRAMES 64

extern void *__libc_stack_end; /* NOLINT(bugprone-reserved-identifier): the loader's name */

static struct memo unwind_rules;
static uintptr_t context_return;

static void nothing(void) {}

void unwind_start(void) {
  /* makecontext pushes the first address of a function, so looking it up as a return address would
   * find the function before. */
  static ucontext_t context;
  static uintptr_t stack[32];
  context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&context, nothing, 0);
  context_return = arch_context_return(&context);
}

union rule_bits {
  struct rule rule;
  uint64_t bits;
};

NOT_INLINED static struct rule find_rule(uintptr_t pc) {
  const struct module *module = module_at(pc);
  union rule_bits entry = {.rule = {.kind = RULE_UNKNOWN}};
  if (!module)
    entry.rule = sleds_stub_rule(pc);
  else if (pc + 1 != context_return)
    entry.rule = cfi_rule(module->unwind_table, pc);
  if (entry.rule.kind == RULE_UNKNOWN && arch_is_signal_return(pc + 1))
    entry.rule.kind = RULE_SIGNAL;
  if (module)
    memo_put(&unwind_rules, pc, entry.bits);
  return entry.rule;
}

static struct rule rule_at(uintptr_t pc) {
  union rule_bits entry;
  return LIKELY(memo_get(&unwind_rules, pc, &entry.bits)) ? entry.rule : find_rule(pc);
}

uintptr_t unwind_callers_cfa(uintptr_t cfa, uintptr_t returns_to) {
  struct rule rule = rule_at(returns_to - 1);
  return rule.kind == RULE_STACK_POINTER ? cfa + (uintptr_t)(intptr_t)rule.cfa_offset : 0;
}

static void trust_page(struct walk *walk, uintptr_t address) {
  walk->mapped_low = address / DP_PAGE * DP_PAGE;
  walk->mapped_high = walk->mapped_low + DP_PAGE;
}

struct walk walk_from(const struct known_stack *own, struct cursor cursor) {
  struct walk walk = {.at = cursor, .start = cursor.cfa};
  uintptr_t slot = arch_return_slot(cursor.cfa);
  if (own && slot >= own->low && slot < own->high) {
    walk.mapped_low = own->low;
    walk.mapped_high = own->high;
  } else {
    trust_page(&walk, slot);
  }
  return walk;
}

/* Unwind information can be wrong, and a fiber's stack can be gone, so the kernel is asked about
 * each page that is not known to be there. */
static bool load(struct walk *walk, uintptr_t address, uintptr_t *value) {
  if (address % sizeof *value)
    return false;
  if (address < walk->mapped_low || address >= walk->mapped_high) {
    if (!readable(address))
      return false;
    trust_page(walk, address);
  }
  *value = *(const uintptr_t *)address;
  return true;
}

/* Only where a signal struck can it still be in a register. */
static bool find_return(struct walk *walk, struct rule rule, struct cursor *outer) {
  intptr_t offset = arch_return_offset(rule);
  outer->pc = offset || !walk->interrupted ? 0 : arch_link(walk->at);
  bool found =
      offset ? outer->cfa > walk->at.cfa && load(walk, outer->cfa + (uintptr_t)offset, &outer->pc)
             : outer->cfa >= walk->at.cfa && outer->pc;
  walk->return_slot = outer->cfa + (uintptr_t)offset;
  outer->pc = returns_undiverted(arch_unsigned(outer->pc));
  return found;
}

/* A signal can strike in a trampoline, a pad or a landing, which stand for the program's code. */
static bool move_to_origin(struct cursor *at) {
  bool has_returned = returns_diversion(at->pc);
  uintptr_t origin = has_returned ? returns_undiverted(at->pc) : trampolines_origin(at->pc);
  at->pc = origin ? origin : at->pc;
  return !has_returned;
}

bool walk_step(struct walk *walk) {
  struct cursor at = walk->at, outer = at;
  struct rule rule = rule_at(at.pc - !walk->interrupted);
  if (rule.kind == RULE_SIGNAL) {
    if (walk->signal_frames++ == MOST_SIGNAL_FRAMES || !readable(at.cfa + sizeof(mcontext_t)))
      return false;
    outer = arch_interrupted(at.cfa);
    walk->start = outer.cfa;
  } else if (rule.kind == RULE_STACK_POINTER || rule.kind == RULE_FRAME_POINTER) {
    outer.cfa = (rule.kind == RULE_STACK_POINTER ? at.cfa : at.frame_pointer) +
                (uintptr_t)(intptr_t)rule.cfa_offset;
    /* After an epilogue the rule may still name a slot that has been popped. */
    uintptr_t saved = outer.cfa + (uintptr_t)(intptr_t)rule.frame_pointer_offset;
    if (!find_return(walk, rule, &outer) ||
        (rule.frame_pointer_offset && saved >= at.cfa && !load(walk, saved, &outer.frame_pointer)))
      return false;
  } else if (rule.kind == RULE_REALIGNED) {
    if (!load(walk, at.frame_pointer + (uintptr_t)(intptr_t)rule.cfa_offset, &outer.cfa) ||
        !load(walk, at.frame_pointer, &outer.frame_pointer) || !find_return(walk, rule, &outer))
      return false;
  } else {
    walk->complete = rule.kind == RULE_OUTERMOST;
    return false;
  }
  walk->inner_pc = at.pc;
  walk->inner_cfa = at.cfa;
  walk->inner_interrupted = walk->interrupted;
  walk->at = outer;
  walk->interrupted = rule.kind == RULE_SIGNAL && move_to_origin(&walk->at);
  return true;
}

/* A thread's stack begins in libc's clone, and the first thread's at the program's entry point. */
static bool ended_on_own_stack(const struct walk *walk) {
  return walk->complete && (module_at(walk->at.pc) == module_at(context_return) ||
                            (uintptr_t)__libc_stack_end - walk->at.cfa < DP_PAGE);
}

bool walk_ended_on_fiber(const struct walk *walk) { return walk->at.pc == context_return; }

static bool has_sleds(uintptr_t pc) {
  const struct module *module = module_at(pc);
  const struct dp_sled *entry = module_entry_before(module, pc);
  return entry && pc - module->base - entry->offset <= entry->extent;
}

struct stack walk_finish(struct known_stack *own, struct walk *walk) {
  while (walk_step(walk))
    continue;
  if (!ended_on_own_stack(walk))
    return (struct stack){walk->at.cfa, has_sleds(walk->at.pc - 1) ? STACK_BLIND : STACK_FOREIGN};
  if (!own->high)
    own->low = own->high = walk->at.cfa;
  walk_learn_own_stack(own, walk);
  return (struct stack){walk->at.cfa, STACK_OWN};
}

void walk_learn_own_stack(struct known_stack *own, const struct walk *walk) {
  uintptr_t low = arch_return_slot(walk->start) / DP_PAGE * DP_PAGE;
  if (low < own->low && walk->at.cfa >= own->low && walk->at.cfa <= own->high)
    own->low = low;
}

bool walk_finds_intact(struct walk *walk, uintptr_t cfa, uintptr_t returns_to) {
  uintptr_t value = 0;
  for (size_t i = 0; i < RETURN_SLOTS; i++)
    if (load(walk, arch_return_slot(cfa) - i * sizeof value, &value) &&
        returns_undiverted(arch_unsigned(value)) == returns_to)
      return true;
  return false;
}
