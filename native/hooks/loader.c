/* What runs when the dynamic loader maps or unmaps a module. */
#include "base/system.h"
#include "hooks/forks.h"
#include "patch/modules.h"
#include "tree/recorder.h"

/* Called from hooks.S. */
void loader_event(void) {
  uint64_t began = clock_ticks(), mask = signals_block();
  process_is_recorded();
  modules_changed();
  if (recording && *recording->gate == GATE_OPEN)
    recorder_discount(recording, began);
  signals_restore(mask);
}
