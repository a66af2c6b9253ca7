/* What runs when the dynamic loader maps or unmaps a module. */
#include "base/system.h"
#include "hooks/careful.h"
#include "hooks/forks.h"
#include "patch/link_map.h"

/* Called from hooks.S. */
void loader_event(void) {
  touch_stack();
  uint64_t mask = signals_block();
  process_is_recorded();
  struct recorder *recorder = careful_begin(recording);
  modules_changed();
  careful_end(recorder);
  signals_restore(mask);
}
