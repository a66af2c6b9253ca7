/* The bytes of x86-64 sleds, and of the stubs that they call.
 *
 *   kind           off (as compiled)   on
 *   entry, tail    eb 09 <nop 9>       e8 <rel32>  <nop 6>
 *   library tail   eb 09 <nop 9>       e8 <rel32>  72 04  c3 <3 unused>
 *   branch tail    eb 09 <nop 9>       7x 09  e8 <rel32>  <nop 4>
 *   exit           c3 <nop 10>         e9 <rel32>  e8 <rel32>  c3
 *   exit, a point  c3 <nop 10>         eb 03 <3>   e8 <rel32>  c3
 *   event          eb nn <a call>      66 90 <the call, which now goes to our stub>
 *   PLT entry      ff 25 <disp32>      ff 25 <disp32 of a slot in the stubs>
 *
 * The head is the first instruction of the "off" form; the body is the rest. The body is written
 * while the head still skips it, and never restored: another thread may be paused inside it, or due
 * to return to it. A later recording changes only where it calls. After that one aligned store to
 * the head switches the sled either way.
 *
 * A sled that becomes a root's, or gets a point, has to change its stub while it is on. The stubs
 * that one sled can call lie multiples of 256 bytes apart, so that is one aligned store too. */
#include "sleds.h"

#include <cpuid.h>

#include "channel.h"
#include "code.h"
#include "recorder.h"

#define PLT_JUMP_BYTES 6
#define SKIP_BODY 0x09eb
#define TO_POINT 0x03eb
#define NOP 0x9066
#define SKIP 0xeb
#define CALL 0xe8
#define JUMP 0xe9
#define RETURN 0xc3

#define STUB_BYTES 64
#define ROOT_STUB 12
#define ROOT_EXIT_STUB (ROOT_STUB + DP_SLED_EXIT)
#define POINT_STUBS 16 /* one for each kind of entry, exit and tail */
#define ARGUMENT_STUB 24
#define THUNKS (32 * STUB_BYTES)
_Static_assert(DP_SLED_KINDS <= ROOT_STUB && DP_SLED_ENTRY == 0, "the stubs do not overlap");
#define THUNK_BYTES 24
_Static_assert(THUNKS + DP_MAX_PLT_SLEDS * THUNK_BYTES <= DP_PAGE, "the stubs fit in a page");

typedef void hook(void);
extern hook hook_entry, hook_entry_adaptive, hook_exit_adaptive, hook_entry_slow, hook_root_entry,
    hook_root_entry_adaptive, hook_root_entry_slow, hook_exit, hook_exit_slow, hook_tail,
    hook_tail_sledded, hook_tail_library, hook_tail_branch, hook_notice, hook_catch, hook_longjmp,
    hook_fatal, hook_loader, hook_point, hook_point_branch, hook_custom_event, hook_typed_event;

bool arch_has_xsave;

void arch_start(void) {
  unsigned a = 0, b = 0, c = 0, d = 0;
  arch_has_xsave = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_OSXSAVE);
}

static uint8_t *put(uint8_t *at, uint64_t value, int bytes) {
  for (int i = 0; i < bytes; i++)
    *at++ = (uint8_t)(value >> (8 * i));
  return at;
}

static uint8_t *put_code(uint8_t *at, const char *code, size_t bytes) {
  for (size_t i = 0; i < bytes; i++)
    *at++ = (uint8_t)code[i];
  return at;
}

#define PUT(at, code) put_code(at, code, sizeof(code) - 1)

/* The displacement that, stored at `field` as the end of an instruction, reaches `target`. */
static uint32_t displacement(const uint8_t *field, const void *target) {
  return (uint32_t)((uintptr_t)target - (uintptr_t)(field + 4));
}

static uint8_t *put_displacement(uint8_t *at, const void *target) {
  return put(at, displacement(at, target), 4);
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

static bool is_event(int kind) {
  return kind == DP_SLED_CUSTOM_EVENT || kind == DP_SLED_TYPED_EVENT;
}

static void put_stub(uint8_t *at, const struct module *module, int kind, hook *target) {
  bool for_all = kind == ROOT_STUB || (kind >= POINT_STUBS && kind < ARGUMENT_STUB);
  if (!for_all && kind != DP_SLED_TAIL_BRANCH && !is_event(kind))
    at = put_filter(at, kind >= DP_SLED_NOTICE && kind != ARGUMENT_STUB);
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

static bool is_plt(const struct dp_sled *sled) { return sled->kind >= DP_SLED_NOTICE; }

static uint8_t *address(const struct module *module, const struct dp_sled *sled) {
  return (uint8_t *)(module->base + sled->offset);
}

/* A PLT entry's thunk is a slot that holds the address after it, then: call stub; jmp *GOT. */
static uint8_t *thunk(uint8_t *stubs, const struct dp_sled *sled) {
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
      [ROOT_STUB] = pick(hook_root_entry_slow, hook_root_entry, hook_root_entry_adaptive),
      [ROOT_EXIT_STUB] = pick(hook_exit_slow, hook_exit, hook_exit_adaptive),
      [POINT_STUBS + DP_SLED_ENTRY] = hook_point,
      [POINT_STUBS + DP_SLED_EXIT] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL_SLEDDED] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL_LIBRARY] = hook_point,
      [POINT_STUBS + DP_SLED_TAIL_BRANCH] = hook_point_branch,
      [ARGUMENT_STUB] = hook_point,
  };
  for (int kind = 0; kind <= ARGUMENT_STUB; kind++)
    if (hooks[kind])
      put_stub(page + (size_t)kind * STUB_BYTES, module, kind, hooks[kind]);

  const struct dp_sled *sled = module_sleds(module), *end = sled + module->plan->sled_count;
  for (; sled < end; sled++)
    if (is_plt(sled)) {
      uint8_t *at = thunk(page, sled);
      at = put(at, (uintptr_t)at + 8, 8);
      at = put_displacement(PUT(at, "\xe8"), page + (size_t)sled->kind * STUB_BYTES);
      put_displacement(PUT(at, "\xff\x25"),
                       address(module, sled) + PLT_JUMP_BYTES + (int32_t)sled->extent);
    }
}

/* Where its call goes; for an exit, its jump. */
static const uint8_t *stub(const struct module *module, const struct dp_sled *sled) {
  size_t number = sled->kind;
  bool root = sled->role & DP_ROLE_ROOT, argument = sled->role & DP_ROLE_ARGUMENT;
  if (number != DP_SLED_EXIT && ((sled->role & DP_ROLE_POINT) || (root && argument)))
    number += POINT_STUBS;
  else if (argument)
    number = ARGUMENT_STUB;
  else if (root && number <= DP_SLED_EXIT)
    number += ROOT_STUB;
  return module->stubs + number * STUB_BYTES;
}

/* The displacement in that call or jump. */
static uint8_t *field_of(const struct module *module, const struct dp_sled *sled) {
  size_t opcode = is_event(sled->kind) ? sled->extent : sled->kind == DP_SLED_TAIL_BRANCH ? 2 : 0;
  return address(module, sled) + opcode + 1;
}

size_t sled_bytes(const struct dp_sled *sled) {
  if (is_event(sled->kind))
    return sled->kind == DP_SLED_CUSTOM_EVENT ? 17 : 22;
  return is_plt(sled) ? PLT_JUMP_BYTES : SLED_BYTES + (sled->kind == DP_SLED_TAIL_BRANCH ? 2 : 0);
}

static uint16_t head_when_off(const struct dp_sled *sled) {
  return is_event(sled->kind) ? (uint16_t)(SKIP | (sled_bytes(sled) - 2) << 8) : SKIP_BODY;
}

bool sled_is_off(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = address(module, sled);
  if (sled->kind >= DP_SLED_KINDS)
    return false;
  if (is_plt(sled)) /* a store inside one cache line is atomic */
    return at[0] == 0xff && at[1] == 0x25 && *(const loose_u32 *)(at + 2) == sled->extent &&
           (uintptr_t)at % 64 <= 64 - PLT_JUMP_BYTES;
  if (sled->kind == DP_SLED_EXIT)
    return at[0] == RETURN;
  return (uintptr_t)at % 2 == 0 && *(const uint16_t *)at == head_when_off(sled) &&
         (!is_event(sled->kind) ||
          (sled->extent + 5 <= sled_bytes(sled) && at[sled->extent] == CALL));
}

void sled_write_body(const struct module *module, const struct dp_sled *sled) {
  uint8_t *at = address(module, sled);
  uint32_t to_stub = displacement(at + 1, stub(module, sled));
  const uint8_t *point = module->stubs + (size_t)(POINT_STUBS + DP_SLED_EXIT) * STUB_BYTES;
  if (sled->kind == DP_SLED_EXIT)
    PUT(put_displacement(PUT(put(at + 2, to_stub >> 8, 3), "\xe8"), point), "\xc3");
  else if (sled->kind == DP_SLED_TAIL_BRANCH)
    PUT(put_displacement(PUT(at + 2, "\xe8"), stub(module, sled)), "\x0f\x1f\x40\x00");
  else if (sled->kind == DP_SLED_TAIL_LIBRARY)
    PUT(put(at + 2, to_stub >> 8, 3), "\x72\x04\xc3\xcc\xcc\xcc");
  else if (is_event(sled->kind))
    put_displacement(field_of(module, sled), stub(module, sled));
  else if (!is_plt(sled))
    PUT(put(at + 2, to_stub >> 8, 3), "\x66\x0f\x1f\x44\x00\x00");
}

bool sled_retarget(const struct module *module, const struct dp_sled *sled) {
  uint8_t *field = field_of(module, sled);
  uint32_t to_stub = displacement(field, stub(module, sled));
  if (sled_is_off(module, sled))
    sled_write_body(module, sled);
  else if (!is_plt(sled) && field[3] == to_stub >> 24)
    *(volatile uint16_t *)(field + 1) = (uint16_t)(to_stub >> 8);
  else
    return is_plt(sled);
  return true;
}

/* A branch tail's head skips the call unless the branch will be taken: if it is not, the function
 * goes on, and may have data just below the stack pointer. */
static uint16_t head_when_on(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = address(module, sled), *branch = at + SLED_BYTES;
  uint32_t low_byte = displacement(at + 1, stub(module, sled)) << 8;
  if (is_event(sled->kind))
    return NOP;
  if (sled->kind == DP_SLED_EXIT)
    return sled->role & DP_ROLE_POINT ? TO_POINT : (uint16_t)(JUMP | low_byte);
  if (sled->kind != DP_SLED_TAIL_BRANCH)
    return (uint16_t)(CALL | low_byte);
  unsigned condition = (branch[0] == 0x0f ? branch[1] : branch[0]) & 0xf;
  return (uint16_t)(0x0970 | (condition ^ 1));
}

/* The patcher synchronises the cores afterwards. A head that is neither on nor off is
 * someone else's, such as a debugger's breakpoint, and is left alone. */
#define SWAP(type, at, off, on, wanted)                                                            \
  do {                                                                                             \
    if (*(type *)(at) == ((wanted) ? (off) : (on)))                                                \
      *(volatile __typeof__(type) *)(at) = (wanted) ? (on) : (off);                                \
  } while (0)

static bool has_body(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *field = field_of(module, sled);
  return *(const loose_u32 *)field >> 8 == displacement(field, stub(module, sled)) >> 8;
}

static void switch_exit(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = address(module, sled);
  bool is_on = at[0] == JUMP || at[0] == SKIP;
  if (on && (is_on || at[0] == RETURN))
    *(volatile uint16_t *)at = head_when_on(module, sled);
  else if (is_on)
    *(volatile uint8_t *)at = RETURN;
}

void sled_switch(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = address(module, sled);
  /* A program that drops its code's pages gets the file's bytes back, without the bodies. */
  if (on && !is_plt(sled) && !has_body(module, sled) && sled_is_off(module, sled))
    sled_write_body(module, sled);
  if (sled->kind == DP_SLED_EXIT)
    switch_exit(module, sled, on);
  else if (is_plt(sled))
    SWAP(loose_u32, at + 2, sled->extent, displacement(at + 2, thunk(module->stubs, sled)), on);
  else
    SWAP(uint16_t, at, head_when_off(sled), head_when_on(module, sled), on);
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

void sleds_divert(uintptr_t function) { *(volatile uint8_t *)past_endbr(function) = JUMP; }
