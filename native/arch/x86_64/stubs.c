/* The stubs that x86-64 sleds call, and the way into the loader's hook. */
#include "stubs.h"

#include <cpuid.h>

#include "base/channel.h"
#include "hooks/named.h"
#include "offsets.h"
#include "tree/recorder.h"

#define REPEAT 0xf3

typedef void hook(void);
extern hook hook_entry, hook_root_entry, hook_excluded_entry, hook_exit, hook_tail,
    hook_tail_sledded, hook_tail_library, hook_tail_branch, hook_notice, hook_catch, hook_longjmp,
    hook_fatal, hook_loader, hook_point, hook_point_branch, hook_custom_event, hook_typed_event,
    hook_named_entry, hook_named_exit, hook_tail_library_short, hook_log_full,
    hook_log_full_at_exit, hook_probe, hook_root_probe, hook_point_probe, hook_thread, hook_gomp,
    hook_kmp, hook_std_thread, hook_c11_thread, hook_gomp_task, hook_kmp_task;

/* In stubs.S. Each takes STUB_BYTES. */
extern const uint8_t entry_stub[], root_entry_stub[], excluded_entry_stub[], exit_stub[],
    root_exit_stub[], tail_stub[], far_entry_stub[], callback_stub[], watched_stub[],
    any_depth_stub[], unfiltered_stub[], probe_stub[], unfiltered_probe_stub[], library_tail_stub[];

static const struct recipe {
  const uint8_t *code;
  hook *hook;
} recipes[] = {
    [DP_SLED_ENTRY] = {entry_stub, hook_entry},
    [DP_SLED_EXIT] = {exit_stub, hook_exit},
    [DP_SLED_TAIL] = {watched_stub, hook_tail},
    [DP_SLED_TAIL_SLEDDED] = {tail_stub, hook_tail_sledded},
    [DP_SLED_TAIL_LIBRARY] = {library_tail_stub, hook_tail_library},
    [DP_SLED_TAIL_BRANCH] = {unfiltered_stub, hook_tail_branch},
    [DP_SLED_CUSTOM_EVENT] = {unfiltered_stub, hook_custom_event},
    [DP_SLED_TYPED_EVENT] = {unfiltered_stub, hook_typed_event},
    [DP_SLED_NOTICE] = {any_depth_stub, hook_notice},
    [DP_SLED_CATCH] = {any_depth_stub, hook_catch},
    [DP_SLED_LONGJMP] = {any_depth_stub, hook_longjmp},
    [DP_SLED_FATAL] = {any_depth_stub, hook_fatal},
    [DP_SLED_NAMED_ENTRY] = {unfiltered_stub, hook_named_entry},
    [DP_SLED_NAMED_EXIT] = {any_depth_stub, hook_named_exit},
    [ROOT_STUB] = {root_entry_stub, hook_root_entry},
    [ROOT_EXIT_STUB] = {root_exit_stub, hook_exit},
    [POINT_STUBS + DP_SLED_ENTRY] = {unfiltered_stub, hook_point},
    [POINT_STUBS + DP_SLED_EXIT] = {unfiltered_stub, hook_point},
    [POINT_STUBS + DP_SLED_TAIL] = {unfiltered_stub, hook_point},
    [POINT_STUBS + DP_SLED_TAIL_SLEDDED] = {unfiltered_stub, hook_point},
    [POINT_STUBS + DP_SLED_TAIL_LIBRARY] = {unfiltered_stub, hook_point},
    [POINT_STUBS + DP_SLED_TAIL_BRANCH] = {unfiltered_stub, hook_point_branch},
    [ARGUMENT_STUB] = {watched_stub, hook_point},
    [PROBE_STUBS] = {probe_stub, hook_probe},
    [PROBE_STUBS + 1] = {unfiltered_probe_stub, hook_root_probe},
    [PROBE_STUBS + 2] = {unfiltered_probe_stub, hook_point_probe},
    [SHORT_LIBRARY_STUB] = {watched_stub, hook_tail_library_short},
    [EXCLUDED_STUB] = {excluded_entry_stub, hook_excluded_entry},
    [CALLBACK_STUB] = {callback_stub, hook_entry},
    [FAR_ENTRY_STUB] = {far_entry_stub, hook_entry},
    [WORK_STUBS] = {any_depth_stub, hook_thread},
    [WORK_STUBS + 1] = {any_depth_stub, hook_gomp},
    [WORK_STUBS + 2] = {any_depth_stub, hook_kmp},
    [WORK_STUBS + 3] = {any_depth_stub, hook_std_thread},
    [WORK_STUBS + 4] = {any_depth_stub, hook_c11_thread},
    [WORK_STUBS + 5] = {any_depth_stub, hook_gomp_task},
    [WORK_STUBS + 6] = {any_depth_stub, hook_kmp_task},
};

const struct sled_form *const sled_forms[DP_FORMS] = {
    [DP_FORM_XRAY] = &xray_form, [DP_FORM_IMPORT] = &import_form, [DP_FORM_SHORT] = &short_form,
    [DP_FORM_NOPS] = &nops_form, [DP_FORM_NAMED] = &named_form,   [DP_FORM_PROBE] = &probe_form,
    [DP_FORM_LOOP] = &loop_form,
};

bool arch_has_xsave;

void arch_start(void) {
  unsigned a = 0, b = 0, c = 0, d = 0;
  arch_has_xsave = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_OSXSAVE);
  arch_learn_jump_buffers();
}

static void put_far_jump(uint8_t *at, hook *target) {
  intptr_t distance = (intptr_t)target - (intptr_t)(at + 5);
  if (distance == (int32_t)distance)
    put(PUT(at, "\xe9"), (uint64_t)distance, 4); /* jmp target */
  else
    put(PUT(at, "\xff\x25\0\0\0\0"), (uintptr_t)target, 8); /* jmp *0(%rip) */
}

static uint64_t from_thread(const void *variable) {
  return (uintptr_t)variable - (uintptr_t)arch_thread_pointer();
}

static bool is_jumped_to(size_t number) {
  return number == DP_SLED_EXIT || number == ROOT_EXIT_STUB;
}

/* A thread may be paused in the stub since an earlier recording, so no blank is ever stored. */
static void put_stub(uint8_t *at, const struct module *module, size_t number) {
  uint64_t values[BLANKS] = {
      [BLANK_LOWEST_WATCHED] = from_thread(&lowest_watched),
      [BLANK_RECORDING] = from_thread(&recording),
      [BLANK_OWN_LOG] = from_thread(&own_log),
      [BLANK_CODE_BYTES] = module->map.code_bytes < INT32_MAX ? module->map.code_bytes : INT32_MAX,
      [BLANK_FIRST_ENTRY] = module->base + SLED_RETURN_OFFSET,
      [BLANK_ALLOWANCES] = (uint64_t)(module->map.allowances - module->map.callers),
      [BLANK_USE_COUNTER] = settings.use_counter,
      [BLANK_PAST_BASE] = module->base + 1,
      [BLANK_CALLERS] = (uintptr_t)module->map.callers,
      [BLANK_HEAD] =
          ((uint64_t)module->index << DP_EVENT_MODULE_SHIFT) + CALL_PUSHES + DP_EVENT_ENTRY,
      [BLANK_FUNCTION] = module_function(module, 0) - SLED_RETURN_OFFSET,
      [BLANK_MODULE] = module_function(module, module->base),
      [BLANK_HOOK] = (uintptr_t)recipes[number].hook,
      [BLANK_FULL_HOOK] = (uintptr_t)(is_jumped_to(number) ? hook_log_full_at_exit : hook_log_full),
  };
  for (int blank = BLANK_PAST_BASE; blank < BLANKS; blank += 2)
    values[blank + 1] = values[blank] >> 32;
  for (const uint8_t *code = recipes[number].code, *end = at + STUB_BYTES; at < end;) {
    uint32_t blank = end - at < 4 ? BLANKS : *(const loose_u32 *)code - BLANK;
    at = blank < BLANKS ? put(at, values[blank], 4) : put(at, *code, 1);
    code += blank < BLANKS ? 4 : 1;
  }
}

struct rule sleds_rule_in_stubs(uintptr_t offset) {
  uintptr_t number = offset / STUB_BYTES;
  bool called = offset < THUNKS && !is_jumped_to(number);
  return arch_rule(is_event((int)number) ? RULE_UNKNOWN : RULE_STACK_POINTER,
                   (1 + called) * CALL_PUSHES, 0, -CALL_PUSHES);
}

static size_t stub_of_kind(size_t kind) {
  return kind < DP_SLED_THREAD ? kind : kind - DP_SLED_THREAD + WORK_STUBS;
}

/* A PLT entry's thunk is a slot that holds the address after it, then: call stub; jmp *GOT. */
uint8_t *stubs_thunk(uint8_t *stubs, const struct dp_sled *sled) {
  return stubs + THUNKS + (size_t)(sled->ordinal % DP_MAX_PLT_SLEDS) * THUNK_BYTES;
}

void sleds_write_stubs(const struct module *module, uint8_t *page) {
  for (size_t number = 0; number < sizeof recipes / sizeof *recipes; number++)
    if (recipes[number].code)
      put_stub(page + number * STUB_BYTES, module, number);

  const struct dp_sled *sled = module_sleds(module), *end = sled + module->plan->sled_count;
  for (; sled < end; sled++)
    if (sled->form == DP_FORM_IMPORT) {
      uint8_t *at = stubs_thunk(page, sled);
      at = put(at, (uintptr_t)at + 8, 8);
      at = put_displacement(PUT(at, "\xe8"), page + stub_of_kind(sled->kind) * STUB_BYTES);
      put_displacement(PUT(at, "\xff\x25"),
                       sled_address(module, sled) + PLT_JUMP_BYTES + (int32_t)sled->extent);
    }
}

const uint8_t *stubs_for(const struct module *module, const struct dp_sled *sled) {
  size_t number = stub_of_kind(sled->kind);
  bool root = sled->role & DP_ROLE_ROOT, argument = sled->role & DP_ROLE_ARGUMENT;
  bool is_short = sled->form == DP_FORM_SHORT;
  if (sled->form == DP_FORM_PROBE)
    number = number == DP_SLED_ENTRY ? PROBE_STUBS + (sled->role & DP_ROLE_POINT ? 2U : root)
             : number == DP_SLED_EXIT && root ? ROOT_EXIT_STUB
                                              : number;
  else if ((number != DP_SLED_EXIT || is_short) &&
           ((sled->role & DP_ROLE_POINT) || (root && argument)))
    number += POINT_STUBS;
  else if (argument)
    number = ARGUMENT_STUB;
  else if (root && number <= DP_SLED_EXIT)
    number += ROOT_STUB;
  else if (number == DP_SLED_ENTRY && (sled->role & DP_ROLE_EXCLUDED))
    number = EXCLUDED_STUB;
  else if (is_short && number == DP_SLED_TAIL_LIBRARY)
    number = SHORT_LIBRARY_STUB;
  return module->stubs + number * STUB_BYTES;
}

/* The loader's function is a return, then padding up to the next multiple of 16.
 *
 *   c3 <padding>      -> e9 <rel32>
 *   f3 c3 <padding>   -> 66 90 e9 <rel32>      gcc 7 and older write `repz ret` */
static bool has_long_return(const uint8_t *at) { return at[0] == REPEAT && at[1] == RETURN; }

bool sleds_can_divert(uintptr_t function) {
  const uint8_t *at = past_endbr(function);
  at += has_long_return(at);
  const uint8_t *padding = at + 1;
  while (*padding == 0x66 || *padding == 0x2e)
    padding++;
  bool padded = *padding == 0x90 || *padding == 0xcc || (padding[0] == 0x0f && padding[1] == 0x1f);
  return function % 16 == 0 && at[0] == RETURN && padded;
}

void sleds_write_loader_stub(uint8_t *page) { put_far_jump(page, hook_loader); }

void sleds_aim(uintptr_t function, const uint8_t *stub) {
  uint8_t *at = past_endbr(function);
  put_displacement(has_long_return(at) ? PUT(at + 2, "\xe9") : at + 1, stub);
}

void sleds_divert(uintptr_t function, const uint8_t *stub) {
  (void)stub;
  uint8_t *at = past_endbr(function);
  if (has_long_return(at))
    *(volatile uint16_t *)at = TWO_BYTE_NOP;
  else
    *(volatile uint8_t *)at = JUMP;
}
