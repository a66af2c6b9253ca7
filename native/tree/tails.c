#include "tree/tails.h"

#include "patch/memo.h"
#include "patch/sleds.h"
#include "tree/frames.h"
#include "unwind/cfi.h"

#define MOST_FUNCTIONS_FOLLOWED 32

enum way { WAY_NONE, WAY_INDIRECT, WAY_DIRECT };

static struct span function_at(uintptr_t pc) {
  const struct module *module = module_at(pc);
  struct span span = module ? cfi_function(module->unwind_table, pc) : (struct span){0};
  return module_has_code(module, span.start, span.end - span.start) ? span : (struct span){0};
}

/* A tail call is made with the function's own stack frame gone. */
static bool frame_is_gone(uintptr_t pc) {
  struct rule rule = cfi_rule(module_at(pc)->unwind_table, pc);
  return rule.kind == RULE_STACK_POINTER && rule.cfa_offset == CALL_PUSHES;
}

/* Follows jumps from one function without sleds to the next. Every byte is tried as the start of an
 * instruction, so a jump may be found that is not there, but none is missed. If `to` is 0, any
 * function with sleds will do. */
static enum way search(uintptr_t from, uintptr_t to) {
  uintptr_t functions[MOST_FUNCTIONS_FOLLOWED] = {from};
  enum way way = WAY_NONE;
  for (int next = 0, count = 1; next < count; next++) {
    struct span span = function_at(functions[next]);
    if (!span.end)
      way = WAY_INDIRECT;
    for (uintptr_t pc = span.start; pc < span.end; pc++) {
      uintptr_t target = 0;
      if (!branch_at(pc, span.start, span.end, &target) ||
          (target >= span.start && target < span.end) || !frame_is_gone(pc))
        continue;
      if (!target || count == MOST_FUNCTIONS_FOLLOWED)
        way = WAY_INDIRECT;
      target = branch_destination(target);
      if (to ? target == to : target && module_has_entry_sled(target))
        return WAY_DIRECT;
      bool is_new = target && branch_destination(function_at(target).start) == target;
      for (int i = 0; i < count; i++)
        is_new &= functions[i] != target;
      if (is_new && count < MOST_FUNCTIONS_FOLLOWED && !module_has_entry_sled(target))
        functions[count++] = target;
    }
  }
  return way;
}

enum jump tails_classify(uintptr_t target) {
  uintptr_t from = branch_destination(target);
  if (from && module_has_entry_sled(from))
    return JUMP_TO_SLEDS;
  return from && search(from, 0) == WAY_NONE ? JUMP_TO_DEAD_END : JUMP_MAY_GO_ON;
}

/* Can the jump to `target` lead on, by jumps alone, to the function that holds `pc`? */
static enum way way_to(uintptr_t target, uintptr_t pc, bool *at_once) {
  static struct memo memo;
  uint64_t key = target * HASH_FACTOR ^ pc, known = 0;
  if (!memo_get(&memo, key, &known)) {
    uintptr_t from = branch_destination(target), to = pc;
    if (!module_has_entry_sled(pc))
      to = branch_destination(function_at(pc).start);
    known = from && from == to ? WAY_DIRECT + 1 : from && to ? search(from, to) : WAY_INDIRECT;
    memo_put(&memo, key, known);
  }
  *at_once = known > WAY_DIRECT;
  return *at_once ? WAY_DIRECT : (enum way)known;
}

/* Whether the call site names the function that began this chain of tail calls. If it ran again,
 * that function's entry would have been seen. */
static bool site_calls_chain(const struct frame *frame) {
  while (frame[-1].cfa == frame->cfa)
    frame--;
  return branch_called_before(frame->returns_to) == frame->entry - SLED_RETURN_OFFSET;
}

static bool guess(struct recorder *recorder, bool answer) {
  recorder->shared->guessed++;
  return answer;
}

/* The frame has left no sign of a tail call, and would not have. */
static bool continues_unseen(struct recorder *recorder, const struct frame *top, uintptr_t sled) {
  uintptr_t called = branch_called_before(top->returns_to);
  if (called && called != sled)
    return site_calls_chain(top);
  bool is_again = called && top[-1].cfa != top->cfa;
  return top->node->leaving == DP_LEAVES_BY_JUMP && !is_again && guess(recorder, false);
}

bool tails_continue_into(struct recorder *recorder, const struct arrival *entry) {
  const struct frame *top = recorder->top;
  uintptr_t sled = entry->entry - SLED_RETURN_OFFSET, site = entry->returns_to,
            target = top->tail & ADDRESS_MASK;
  if (top->returns_to != site)
    return false;
  if (top->tail == TAIL_NONE)
    return UNLIKELY(top->node->leaving >= DP_LEAVES_BY_JUMP) &&
           continues_unseen(recorder, top, sled);
  bool at_once = target == sled || top->tail == TAIL_SLEDDED || top->tail == TAIL_UNKNOWN;
  enum way onward = at_once ? WAY_DIRECT : way_to(target, sled, &at_once);
  if (at_once)
    return true;
  /* A chain of tail calls hands on the caller's saved registers unchanged. */
  if (onward == WAY_NONE || top->tail >> DIGEST_SHIFT != entry->digest)
    return false;
  uintptr_t called = branch_called_before(site);
  if (called && called != sled && site_calls_chain(top))
    return true;
  called = called ? called : entry->would_call;
  bool leads_here = called == sled || (called && !module_has_entry_sled(called) &&
                                       way_to(called, sled, &at_once) == WAY_DIRECT);
  return leads_here ? guess(recorder, onward == WAY_DIRECT) : true;
}

bool tails_led_to(struct recorder *recorder, const struct frame *frame, uintptr_t pc) {
  if (frame->tail <= TAIL_UNKNOWN)
    return frame->tail == TAIL_UNKNOWN || frame->node->leaving == DP_LEAVES_BY_LIBRARY ||
           site_calls_chain(frame);
  bool at_once = false;
  enum way onward = way_to(frame->tail & ADDRESS_MASK, pc, &at_once);
  if (at_once || site_calls_chain(frame))
    return true;
  return onward != WAY_NONE && guess(recorder, onward == WAY_DIRECT);
}
