#include "hooks/code_facts.h"

#include "patch/memo.h"
#include "patch/sleds.h"
#include "tree/tails.h"
#include "unwind/cfi.h"

#define DOUBTFUL_BITS 12
#define LOCAL_JUMP (JUMP_MAY_GO_ON + 1)

static struct memo callers, jumps;
static bool doubtful[1 << DOUBTFUL_BITS];

static uint8_t *caller_byte(const struct module *module, uintptr_t pc) {
  bool mapped = module && module->plan && pc - module->base < module->map.code_bytes;
  return mapped ? &module->map.callers[(pc - module->base) >> CALLER_SHIFT] : NULL;
}

static void map_caller(const struct module *module, uintptr_t pc, uint8_t value) {
  uint8_t *byte = caller_byte(module, pc), unknown = CALLER_UNKNOWN;
  if (byte) /* Relaxed: it only must not overwrite CALLER_DOUBTFUL. */
    __atomic_compare_exchange_n(byte, &unknown, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* A function is entered with nothing but its return address on the stack; its cold part seldom is.
 * This finds those of a file without symbols. */
static bool is_cold_part(const struct module *module, uintptr_t pc) {
  struct span span = cfi_function(module->unwind_table, pc);
  struct rule first = cfi_rule(module->unwind_table, span.start);
  return span.end && (first.kind != RULE_STACK_POINTER || first.cfa_offset != CALL_PUSHES);
}

static unsigned examine_caller(uintptr_t pc) {
  if (sleds_in_hook(pc))
    return CODE_IN_HOOK;
  const struct module *module = module_at(pc);
  if (!module || !module->plan)
    return 0;
  const struct dp_sled *entry = module_entry_before(module, pc);
  if (entry && !(entry->role & DP_ROLE_POINT_ONLY) &&
      pc - module->base - entry->offset < entry->extent) {
    if (!(entry->role & DP_ROLE_ROOT) && !module->reach.has_all &&
        !code_map_is_reached(module_function(module, module->base + entry->offset)))
      return CODE_UNREACHED;
    struct rule rule =
        entry->form == DP_FORM_PROBE ? cfi_rule(module->unwind_table, pc) : (struct rule){0};
    bool framed = rule.kind == RULE_FRAME_POINTER || rule.kind == RULE_REALIGNED;
    if (!framed || arch_frame_words(rule))
      map_caller(module, pc, framed ? CALLER_FRAMED : CALLER_SLEDDED);
    return CODE_SLEDDED | (framed ? CODE_FRAMED : 0) |
           (entry->role & (DP_ROLE_ROOT | DP_ROLE_EXCLUDED) ? CODE_ALWAYS_SEEN : 0);
  }
  if (entry && !entry->extent)
    return CODE_UNSURE;
  /* Of a cold part, the place of its function's frame says enough. */
  if (module_has_cold_part_at(module, pc) || is_cold_part(module, pc))
    return module->plan->only_probes && module_has_cold_part_at(module, pc)
               ? CODE_SLEDDED | CODE_FRAMED
               : CODE_UNSURE;
  int32_t words = arch_frame_words(cfi_rule(module->unwind_table, pc));
  if (words && CALLER_DOUBTFUL + words < CALLER_FRAME_POINTER)
    map_caller(module, pc, (uint8_t)(words < 0 ? CALLER_FRAME_POINTER : CALLER_DOUBTFUL + words));
  return 0;
}

/* These read the plans, which go when the recording ends: no signal may pause them. */
NOT_INLINED static unsigned learn_caller(uintptr_t return_address) {
  uint64_t mask = signals_block();
  unsigned facts = recording ? examine_caller(return_address - 1) : CODE_UNSURE;
  if (recording && module_at(return_address - 1))
    memo_put(&callers, return_address, facts);
  signals_restore(mask);
  return facts;
}

unsigned code_facts_of_caller(uintptr_t return_address) {
  uint64_t facts = 0;
  bool known = memo_get(&callers, return_address, &facts);
  if (UNLIKELY(facts & CODE_UNREACHED) && own_recorder && own_recorder->member.inside)
    known = false; /* it may have been since */
  return LIKELY(known) ? (unsigned)facts : learn_caller(return_address);
}

static bool *doubt_of(uintptr_t return_address) {
  return &doubtful[return_address * HASH_FACTOR >> (64 - DOUBTFUL_BITS)];
}

bool code_facts_is_doubtful(uintptr_t return_address) { return *doubt_of(return_address); }

NOT_INLINED static uint64_t learn_jump(uint64_t key, uintptr_t in_sled, uintptr_t target) {
  uint64_t mask = signals_block();
  uint64_t jump =
      !recording || branch_is_local(in_sled, target) ? LOCAL_JUMP : tails_classify(target);
  if (recording)
    memo_put(&jumps, key, jump);
  signals_restore(mask);
  return jump;
}

/* From now on an entry that returns there is logged with its registers. */
NOT_INLINED static void learn_doubt(uintptr_t return_address) {
  uint64_t mask = signals_block();
  uint8_t *byte = recording ? caller_byte(module_at(return_address - 1), return_address - 1) : NULL;
  if (byte)
    *byte = CALLER_DOUBTFUL;
  *doubt_of(return_address) = true;
  memo_put(&jumps, return_address, true);
  signals_restore(mask);
}

uintptr_t code_facts_tail(const struct event *event, uintptr_t target) {
  if (target <= TAIL_UNKNOWN || target > ADDRESS_MASK)
    return TAIL_UNKNOWN;
  uint64_t key = event->entry * HASH_FACTOR ^ target, jump = 0;
  if (UNLIKELY(!memo_get(&jumps, key, &jump)))
    jump = learn_jump(key, event->entry, target);
  if (jump != JUMP_MAY_GO_ON)
    return jump == JUMP_TO_SLEDS ? TAIL_SLEDDED : jump == LOCAL_JUMP ? TAIL_NONE : target;
  if (UNLIKELY(!memo_get(&jumps, event->cursor.pc, &jump)))
    learn_doubt(event->cursor.pc);
  return target | (uint64_t)arch_saved_registers(event->registers) << DIGEST_SHIFT;
}
