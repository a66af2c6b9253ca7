/* The stubs that x86-64 sleds call, and the way into the loader's hook. */
#include "stubs.h"

#include <cpuid.h>

#include "base/channel.h"
#include "hooks/named.h"
#include "tree/recorder.h"

typedef void hook(void);
extern hook hook_entry, hook_entry_adaptive, hook_exit_adaptive, hook_entry_slow, hook_root_entry,
    hook_root_entry_adaptive, hook_root_entry_slow, hook_exit, hook_exit_slow, hook_tail,
    hook_tail_sledded, hook_tail_library, hook_tail_branch, hook_notice, hook_catch, hook_longjmp,
    hook_fatal, hook_loader, hook_point, hook_point_branch, hook_custom_event, hook_typed_event,
    hook_named_entry, hook_named_exit, hook_tail_library_short;

const struct sled_form *const sled_forms[DP_FORMS] = {
    [DP_FORM_XRAY] = &xray_form, [DP_FORM_IMPORT] = &import_form, [DP_FORM_SHORT] = &short_form,
    [DP_FORM_NOPS] = &nops_form, [DP_FORM_NAMED] = &named_form,
};

bool arch_has_xsave;

void arch_start(void) {
  unsigned a = 0, b = 0, c = 0, d = 0;
  arch_has_xsave = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_OSXSAVE);
}

static void put_far_jump(uint8_t *at, hook *target) {
  intptr_t distance = (intptr_t)target - (intptr_t)(at + 5);
  if (distance == (int32_t)distance)
    put(PUT(at, "\xe9"), (uint64_t)distance, 4); /* jmp target */
  else
    put(PUT(at, "\xff\x25\0\0\0\0"), (uintptr_t)target, 8); /* jmp *0(%rip) */
}

static uint8_t *put_thread_offset(uint8_t *at, const void *variable) {
  return put(at, (uintptr_t)variable - (uintptr_t)arch_thread_pointer(), 4);
}

/* All that a bystander runs. It returns with CF set, which the library tail's sled relies on. A
 * longjmp, a throw or a recursive root's exit matters at any depth, so those ask only whether an
 * invocation is open. */
static uint8_t *put_filter(uint8_t *at, bool any_depth) {
  if (any_depth) /* cmpq $1, %fs:recording */
    at = PUT(put_thread_offset(PUT(at, "\x64\x48\x83\x3c\x25"), &recording), "\x01");
  else /* cmp %fs:lowest_watched, %rsp */
    at = put_thread_offset(PUT(at, "\x64\x48\x3b\x24\x25"), &lowest_watched);
  return PUT(at, "\x73\x01\xc3"); /* jae over the ret */
}

static void put_stub(uint8_t *at, const struct module *module, int kind, hook *target) {
  bool for_all = kind == ROOT_STUB || kind == DP_SLED_NAMED_ENTRY ||
                 (kind >= POINT_STUBS && kind < ARGUMENT_STUB);
  if (!for_all && kind != DP_SLED_TAIL_BRANCH && !is_event(kind))
    at = put_filter(at, kind >= DP_SLED_NOTICE && kind < ARGUMENT_STUB);
  at = PUT(at, "\x50"); /* push %rax */
  if (kind == ROOT_STUB || kind == DP_SLED_ENTRY) {
    /* movabs $constant, %rax; add 8(%rsp), %rax: the sled's address becomes an identity */
    at = put(PUT(at, "\x48\xb8"), module_function(module, 0) - SLED_RETURN_OFFSET, 8);
    at = PUT(at, "\x48\x03\x44\x24\x08");
  } else { /* mov %fs:own_recorder, %rax */
    at = put_thread_offset(PUT(at, "\x64\x48\x8b\x04\x25"), &own_recorder);
  }
  if (settings.use_counter &&
      (kind == ROOT_STUB || kind == DP_SLED_ENTRY)) /* push %rdi; mov %fs:own_recorder, %rdi */
    at = put_thread_offset(PUT(at, "\x57\x64\x48\x8b\x3c\x25"), &own_recorder);
  put_far_jump(at, target);
}

/* A PLT entry's thunk is a slot that holds the address after it, then: call stub; jmp *GOT. */
uint8_t *stubs_thunk(uint8_t *stubs, const struct dp_sled *sled) {
  return stubs + THUNKS + (size_t)(sled->ordinal % DP_MAX_PLT_SLEDS) * THUNK_BYTES;
}

static hook *pick(hook *slow, hook *timing_all, hook *adaptive) {
  return !settings.use_counter ? slow : settings.tiny_ticks ? adaptive : timing_all;
}

void sleds_write_stubs(const struct module *module, uint8_t *page) {
  hook *const hooks[] = {
      [DP_SLED_ENTRY] = pick(hook_entry_slow, hook_entry, hook_entry_adaptive),
      [DP_SLED_EXIT] = pick(hook_exit_slow, hook_exit, hook_exit_adaptive),
      [DP_SLED_TAIL] = hook_tail,
      [DP_SLED_TAIL_SLEDDED] = hook_tail_sledded,
      [DP_SLED_TAIL_LIBRARY] = hook_tail_library,
      [DP_SLED_TAIL_BRANCH] = hook_tail_branch,
      [DP_SLED_CUSTOM_EVENT] = hook_custom_event,
      [DP_SLED_TYPED_EVENT] = hook_typed_event,
      [DP_SLED_NOTICE] = hook_notice,
      [DP_SLED_CATCH] = hook_catch,
      [DP_SLED_LONGJMP] = hook_longjmp,
      [DP_SLED_FATAL] = hook_fatal,
      [DP_SLED_NAMED_ENTRY] = hook_named_entry,
      [DP_SLED_NAMED_EXIT] = hook_named_exit,
      [ROOT_STUB] = pick(hook_root_entry_slow, hook_root_entry, hook_root_entry_adaptive),
      [ROOT_EXIT_STUB] = pick(hook_exit_slow, hook_exit, hook_exit_adaptive),
      [POINT_STUBS + DP_SLED_ENTRY] = hook_point,
      [POINT_STUBS + DP_SLED_EXIT] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL_SLEDDED] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL_LIBRARY] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL_BRANCH] = hook_point_branch,
      [ARGUMENT_STUB] = hook_point,
      [SHORT_LIBRARY_STUB] = hook_tail_library_short,
  };
  for (int kind = 0; kind <= SHORT_LIBRARY_STUB; kind++)
    if (hooks[kind])
      put_stub(page + (size_t)kind * STUB_BYTES, module, kind, hooks[kind]);

  const struct dp_sled *sled = module_sleds(module), *end = sled + module->plan->sled_count;
  for (; sled < end; sled++)
    if (sled->form == DP_FORM_IMPORT) {
      uint8_t *at = stubs_thunk(page, sled);
      at = put(at, (uintptr_t)at + 8, 8);
      at = put_displacement(PUT(at, "\xe8"), page + (size_t)sled->kind * STUB_BYTES);
      put_displacement(PUT(at, "\xff\x25"),
                       sled_address(module, sled) + PLT_JUMP_BYTES + (int32_t)sled->extent);
    }
}

const uint8_t *stubs_for(const struct module *module, const struct dp_sled *sled) {
  size_t number = sled->kind;
  bool root = sled->role & DP_ROLE_ROOT, argument = sled->role & DP_ROLE_ARGUMENT;
  bool is_short = sled->form == DP_FORM_SHORT;
  if ((number != DP_SLED_EXIT || is_short) && ((sled->role & DP_ROLE_POINT) || (root && argument)))
    number += POINT_STUBS;
  else if (argument)
    number = ARGUMENT_STUB;
  else if (root && number <= DP_SLED_EXIT)
    number += ROOT_STUB;
  else if (is_short && number == DP_SLED_TAIL_LIBRARY)
    number = SHORT_LIBRARY_STUB;
  return module->stubs + number * STUB_BYTES;
}

/* A `ret`, then padding up to the next multiple of 16: treated like an exit sled. */
bool sleds_can_divert(uintptr_t function) {
  const uint8_t *at = past_endbr(function), *padding = at + 1;
  while (*padding == 0x66 || *padding == 0x2e)
    padding++;
  bool padded = *padding == 0x90 || *padding == 0xcc || (padding[0] == 0x0f && padding[1] == 0x1f);
  return function % 16 == 0 && at[0] == RETURN && padded;
}

void sleds_write_loader_stub(uint8_t *page) { put_far_jump(page, hook_loader); }

void sleds_aim(uintptr_t function, const uint8_t *stub) {
  put_displacement(past_endbr(function) + 1, stub);
}

void sleds_divert(uintptr_t function, const uint8_t *stub) {
  (void)stub;
  *(volatile uint8_t *)past_endbr(function) = JUMP;
}
