/* deepprof unwinds samples in its own process, by the same reading of the unwind information. */
#include "patch/sleds.h"
#include "unwind/cfi.h"

__attribute__((visibility("default"))) struct dp_step deepprof_step(const uint8_t *table,
                                                                    uint64_t pc) {
  struct rule rule = table ? cfi_rule(table, pc) : sleds_rule_in_stubs(pc);
  return (struct dp_step){
      .base = rule.kind == RULE_STACK_POINTER   ? DP_STEP_STACK_POINTER
              : rule.kind == RULE_FRAME_POINTER ? DP_STEP_FRAME_POINTER
              : rule.kind == RULE_SIGNAL        ? DP_STEP_SIGNAL
                                                : DP_STEP_UNKNOWN,
      .cfa = rule.cfa_offset,
      .frame_pointer = rule.frame_pointer_offset,
      .returns_to = arch_return_offset(rule),
      .function = table ? cfi_function(table, pc).start : pc < STUBS_BYTES,
  };
}
