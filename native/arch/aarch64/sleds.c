/* XRay's sleds on AArch64, probes, the calls of watched library functions, and the loader's hook.
 *
 *   off (as compiled)   on
 *   b .+32              nop
 *   nop                 stp x16, x30, [sp, #-16]!
 *   nop                 adrp x16, the module's stubs
 *   nop                 blr x16
 *   nop                 ldp x16, x30, [sp], #16
 *   nop                 b .+12
 *   nop, nop            two words of data, which say what the sled means
 *
 * The architecture lets only b, bl and nop replace one another while other cores run them. So the
 * body is written while the head skips it, and after that only the head and the data change. */
#include "patch/sleds.h"

#include <sched.h>

#include "code.h"
#include "hooks/events.h"
#include "patch/patcher.h"
#include "patch/trampolines.h"

#define SKIP (BRANCH | SLED_WORDS)
#define DATA 6
#define THUNKS 64
_Static_assert(THUNKS + DP_MAX_PLT_SLEDS * (SLED_WORDS + 1) * 4 <= DP_PAGE, "they fit in a page");
_Static_assert(ASM_THREAD_FLAGS == (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
                                    CLONE_THREAD | CLONE_SYSVSEM | CLONE_CHILD_CLEARTID),
               "calls.S agrees");

typedef void hook(void);
extern hook hook_sled, hook_loader;

static uint32_t *words_of(const struct module *module, const struct dp_sled *sled) {
  return (uint32_t *)sled_address(module, sled);
}

static void store_instruction(uint32_t *at, uint32_t word) {
  *(volatile uint32_t *)at = word;
  arch_flush_code(at, sizeof word);
}

static uint32_t meaning(const struct dp_sled *sled) {
  static const uint8_t events[DP_SLED_KINDS] = {
      [DP_SLED_EXIT] = EVENT_EXIT,
      [DP_SLED_TAIL] = EVENT_TAIL,
      [DP_SLED_TAIL_SLEDDED] = EVENT_TAIL_SLEDDED,
      [DP_SLED_TAIL_LIBRARY] = EVENT_TAIL,
      [DP_SLED_NOTICE] = EVENT_NOTICE,
      [DP_SLED_CATCH] = EVENT_CATCH,
      [DP_SLED_LONGJMP] = EVENT_LONGJMP,
      [DP_SLED_FATAL] = EVENT_FATAL,
      [DP_SLED_THREAD] = EVENT_THREAD,
      [DP_SLED_GOMP] = EVENT_GOMP,
      [DP_SLED_KMP] = EVENT_KMP,
      [DP_SLED_STD_THREAD] = EVENT_STD_THREAD,
      [DP_SLED_C11_THREAD] = EVENT_C11_THREAD,
      [DP_SLED_GOMP_TASK] = EVENT_GOMP_TASK,
      [DP_SLED_KMP_TASK] = EVENT_KMP_TASK,
  };
  bool root = sled->role & DP_ROLE_ROOT, argument = sled->role & DP_ROLE_ARGUMENT;
  bool point = sled->role & DP_ROLE_POINT;
  uint32_t event = point || argument             ? EVENT_POINT
                   : sled->kind == DP_SLED_ENTRY ? event_of_entry(sled->role)
                                                 : events[sled->kind];
  if (sled->form == DP_FORM_PROBE && sled->kind == DP_SLED_ENTRY)
    event = point ? EVENT_POINT_PROBE : root ? EVENT_ROOT_PROBE : EVENT_PROBE;
  bool for_all = point || sled->form == DP_FORM_IMPORT || (root && sled->kind <= DP_SLED_EXIT);
  return event | (uint32_t)for_all << FOR_ALL_BIT |
         (uint32_t)(event == EVENT_TAIL && sled->kind == DP_SLED_TAIL_LIBRARY) << CALLS_LIBRARY_BIT;
}

static void put_data(uint32_t *at, const struct module *module, const struct dp_sled *sled) {
  at[DATA] = sled->offset;
  *(volatile uint32_t *)&at[DATA + 1] = module->index << MODULE_SHIFT | meaning(sled);
}

static void put_body(uint32_t *at, const struct module *module, const struct dp_sled *sled) {
  uint32_t pages = (uint32_t)((uintptr_t)module->stubs / DP_PAGE - (uintptr_t)(at + 2) / DP_PAGE);
  at[1] = PUSH_LINK;
  at[2] = PAGE_TO_X16 | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
  at[3] = CALL_X16;
  at[4] = POP_LINK;
  at[5] = BRANCH | 3;
  put_data(at, module, sled);
}

static bool xray_is_off(const struct module *module, const struct dp_sled *sled) {
  const uint32_t *at = words_of(module, sled);
  return module_has_code(module, (uintptr_t)at, SLED_WORDS * sizeof *at) && at[0] == SKIP;
}

static void xray_write_body(const struct module *module, const struct dp_sled *sled) {
  put_body(words_of(module, sled), module, sled);
  arch_flush_code(words_of(module, sled), SLED_WORDS * sizeof(uint32_t));
}

static bool xray_retarget(const struct module *module, const struct dp_sled *sled) {
  if (xray_is_off(module, sled))
    xray_write_body(module, sled);
  else
    put_data(words_of(module, sled), module, sled);
  return true;
}

/* A program that drops its code's pages gets the file's bytes back, without the bodies. */
static void xray_turn(const struct module *module, const struct dp_sled *sled, bool on) {
  uint32_t *at = words_of(module, sled);
  if (on && at[0] == SKIP && at[1] != PUSH_LINK)
    xray_write_body(module, sled);
  if (at[0] == (on ? SKIP : NOP))
    store_instruction(at, on ? NOP : SKIP);
}

/* A call of a library function goes to a thunk: a sled that is on, and then a branch to the PLT. */
static uint32_t *thunk_of(uint8_t *stubs, const struct dp_sled *sled) {
  return (uint32_t *)(stubs + THUNKS) +
         (size_t)(sled->ordinal % DP_MAX_PLT_SLEDS) * (SLED_WORDS + 1);
}

static uintptr_t plt_entry_of(const struct module *module, const struct dp_sled *sled) {
  return branch_goes_to((uintptr_t)words_of(module, sled), sled->extent);
}

static bool import_is_off(const struct module *module, const struct dp_sled *sled) {
  const uint32_t *at = words_of(module, sled);
  return module_has_code(module, (uintptr_t)at, sizeof *at) && *at == sled->extent;
}

/* One that is out of reach stays off, and what it would have told is inferred later. */
static void import_turn(const struct module *module, const struct dp_sled *sled, bool on) {
  uint32_t *at = words_of(module, sled), *thunk = thunk_of(module->stubs, sled);
  uint32_t to_thunk = branch_to((uintptr_t)at, (uintptr_t)thunk) | (sled->extent & LINKING);
  if (branch_reaches((uintptr_t)at, (uintptr_t)thunk) &&
      branch_reaches((uintptr_t)(thunk + SLED_WORDS), plt_entry_of(module, sled)) &&
      *at == (on ? sled->extent : to_thunk))
    store_instruction(at, on ? to_thunk : sled->extent);
}

/* A probe is a branch over any one instruction. Its trampoline holds the body of a sled. */
static uint32_t *probe_site(const struct module *module, const struct dp_jump *jump) {
  return (uint32_t *)(module->bias + jump->site);
}

static uint32_t *probe_body(const struct module *module, const struct dp_sled *sled) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  return (uint32_t *)(module->trampolines + jump->trampoline + jump->call);
}

static bool probe_is_off(const struct module *module, const struct dp_sled *sled) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  const uint32_t *at = probe_site(module, jump);
  return !jump->head_bytes || (module_has_code(module, (uintptr_t)at, sizeof *at) &&
                               *at == *(const uint32_t *)jump->original);
}

void probe_aim(const struct module *module, const struct dp_sled *sled) {
  if (sled->kind == DP_SLED_DETOUR)
    return;
  *probe_body(module, sled) = NOP;
  put_body(probe_body(module, sled), module, sled);
}

static bool probe_retarget(const struct module *module, const struct dp_sled *sled) {
  uintptr_t start = (uintptr_t)probe_body(module, sled),
            end = start + SLED_WORDS * sizeof(uint32_t);
  if (sled->kind == DP_SLED_ENTRY &&
      patcher_protect(start, end, PROT_READ | PROT_WRITE | PROT_EXEC)) {
    put_data(probe_body(module, sled), module, sled);
    patcher_protect(start, end, PROT_READ | PROT_EXEC);
  }
  return true;
}

static void probe_turn(const struct module *module, const struct dp_sled *sled, bool on) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  uint32_t *at = probe_site(module, jump), original = *(const uint32_t *)jump->original;
  uint32_t branch = branch_to((uintptr_t)at, (uintptr_t)module->trampolines + jump->trampoline);
  if (jump->head_bytes && *at == (on ? original : branch))
    store_instruction(at, on ? branch : original);
}

void probe_turn_wide(const struct module *module, const struct dp_sled *sled, enum wide turn) {
  (void)module, (void)sled, (void)turn;
}

uintptr_t probe_pad_leads_to(const struct module *module, uintptr_t pc) {
  return (void)module, (void)pc, 0;
}

const struct sled_form *const sled_forms[DP_FORMS] = {
    [DP_FORM_XRAY] = &(const struct sled_form){.is_off = xray_is_off,
                                               .write_body = xray_write_body,
                                               .retarget = xray_retarget,
                                               .turn = xray_turn},
    [DP_FORM_IMPORT] = &(const struct sled_form){.is_off = import_is_off, .turn = import_turn},
    [DP_FORM_PROBE] = &(const struct sled_form){.is_off = probe_is_off,
                                                .retarget = probe_retarget,
                                                .turn = probe_turn},
    [DP_FORM_LOOP] = &loop_form,
};

static void put_far_jump(uint8_t *page, hook *target) {
  ((uint32_t *)page)[0] = 0x58000050; /* ldr x16, .+8 */
  ((uint32_t *)page)[1] = 0xd61f0200; /* br x16 */
  ((hook **)page)[1] = target;
}

void sleds_write_stubs(const struct module *module, uint8_t *page) {
  put_far_jump(page, hook_sled);
  const struct dp_sled *sled = module_sleds(module), *end = sled + module->plan->sled_count;
  for (; sled < end; sled++)
    if (sled->form == DP_FORM_IMPORT) {
      uint32_t *thunk = thunk_of(page, sled);
      thunk[0] = NOP;
      put_body(thunk, module, sled);
      thunk[SLED_WORDS] = branch_to((uintptr_t)(thunk + SLED_WORDS), plt_entry_of(module, sled));
    }
}

/* The stubs only jump to the hook. */
struct rule sleds_rule_in_stubs(uintptr_t offset) {
  return (void)offset, (struct rule){.kind = RULE_UNKNOWN};
}

static uint32_t *return_of(uintptr_t function) {
  uint32_t *at = past_landing_pad(function);
  return at + (*at == NOP);
}

bool sleds_can_divert(uintptr_t function) { return *return_of(function) == RETURN; }

void sleds_write_loader_stub(uint8_t *page) { put_far_jump(page, hook_loader); }

void sleds_aim(uintptr_t function, const uint8_t *stub) { (void)function, (void)stub; }

/* This one replaces a `ret`. As a rule the process has a single thread then. */
void sleds_divert(uintptr_t function, const uint8_t *stub) {
  uint32_t *at = return_of(function);
  store_instruction(at, branch_to((uintptr_t)at, (uintptr_t)stub));
}
