#include "hooks/named.h"

#include "hooks/roots.h"
#include "patch/memo.h"
#include "tree/frames.h"
#include "unwind/unwind.h"

#define ROOT_BITS 12
#define SEVERAL UINTPTR_MAX

/* The roots, by their hashes: a bystander may not look at the plans, which can go at any time. */
static uintptr_t roots[1 << ROOT_BITS];

static uintptr_t *slot_of(uintptr_t function) {
  return &roots[function * HASH_FACTOR >> (64 - ROOT_BITS)];
}

static bool is_off(const struct module *module, const struct dp_sled *sled) {
  return module_has_code(module, module->base + sled->offset, 1);
}

static void note_root(const struct module *module, const struct dp_sled *sled) {
  uintptr_t function = module->base + sled->offset, *place = slot_of(function);
  if (sled->role & DP_ROLE_ROOT) /* Relaxed: the patcher synchronises the cores. */
    __atomic_store_n(place, *place && *place != function ? SEVERAL : function, __ATOMIC_RELAXED);
}

static bool retarget(const struct module *module, const struct dp_sled *sled) {
  note_root(module, sled);
  return true;
}

static void turn(const struct module *module, const struct dp_sled *sled, bool on) {
  (void)module, (void)sled, (void)on;
}

const struct sled_form named_form = {
    .is_off = is_off,
    .write_body = note_root,
    .retarget = retarget,
    .turn = turn,
};

void named_forget(void) {
  for (size_t i = 0; i < sizeof roots / sizeof *roots; i++)
    if (roots[i])
      roots[i] = 0;
}

NOT_INLINED void named_fired(const struct registers *registers, bool at_exit) {
  uintptr_t function = *arch_argument_place(registers, 0);
  uintptr_t listed = at_exit ? 0 : __atomic_load_n(slot_of(function), __ATOMIC_RELAXED);
  bool may_be_root = listed == function || listed == SEVERAL;
  struct recorder *recorder = recording || !may_be_root ? recording : roots_recorder();
  const struct module *module = recorder ? module_at(function) : NULL;
  const struct dp_sled *sled = module_entry_before(module, function);
  if (!module || !sled || sled->form != DP_FORM_NAMED || module->base + sled->offset != function)
    return;

  /* The second argument is the function's return address. Its last call may have become a jump. */
  struct walk walk = walk_from(&recorder->own_stack, returns_cursor(registers));
  bool root = sled->role & DP_ROLE_ROOT;
  if (walk.at.pc != returns_undiverted(arch_unsigned(*arch_argument_place(registers, 1))) &&
      !walk_step(&walk)) {
    if (!at_exit)
      channel_fault(DP_FAULT_NO_UNWINDING, 0);
    return;
  }
  if (!root && arch_stub_stack(walk.at.cfa) < watched_from())
    return;
  struct event event = {
      .kind = at_exit ? EVENT_EXIT : event_of_entry(sled->role),
      .cursor = walk.at,
      .entry = function + SLED_RETURN_OFFSET,
      .argument = module_function(module, function),
      .named = true,
  };
  event_dispatch(&event);
}

static bool is_inlined(const struct recorder *recorder, uintptr_t host_entry) {
  const struct frame *top = recorder->top;
  return top == recorder->frames + 1 ? top->entry != host_entry
                                     : top[-1].cfa == top->cfa && !top[-1].tail;
}

/* A function that calls setjmp is never inlined. One that catches can be, and is then closed early:
 * nothing tells it from one that the exception has left. */
void named_land(struct recorder *recorder, const struct event *landing) {
  const struct module *module = module_at(landing->cursor.pc);
  const struct dp_sled *host = module_entry_before(module, landing->cursor.pc);
  if (!module || !host || host->form != DP_FORM_NAMED ||
      (landing->kind == EVENT_CATCH && host->leaving != DP_LEAVES_BY_EXCEPTION))
    return;
  struct walk walk = walk_from(&recorder->own_stack, landing->cursor);
  if (!walk_step(&walk))
    return;
  while (!frames_empty(recorder) && recorder->top->cfa == walk.at.cfa &&
         is_inlined(recorder, module->base + host->offset + SLED_RETURN_OFFSET))
    frames_close(recorder, frames_depth(recorder) - 1, ENDED_INFERRED, recorder_now(recorder));
}
