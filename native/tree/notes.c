#include "tree/notes.h"

#include "base/memory.h"
#include "base/system.h"
#include "tree/frames.h"

/* Alone, the program would not have read its payload, so a bad pointer must do no harm. */
static uint64_t copy_payload(uint8_t *to, uintptr_t from, uint64_t size) {
  uint64_t kept = size < DP_PAYLOAD_BYTES ? size : DP_PAYLOAD_BYTES;
  bool there = kept && readable(from & ~7UL) && readable((from + kept - 1) & ~7UL);
  for (uint64_t i = 0; i < DP_PAYLOAD_BYTES; i++)
    to[i] = there && i < kept ? ((const uint8_t *)from)[i] : 0;
  return there ? size : 0;
}

void notes_add(struct recorder *recorder, enum dp_note_kind kind, uint64_t value, uintptr_t payload,
               uint64_t size) {
  if (frames_empty(recorder) || recorder->shortest == UINT64_MAX)
    return;
  if (!recorder->notes)
    recorder->notes = memory_take(DP_MAX_NOTES * sizeof *recorder->notes);
  uint64_t place = recorder->note_count++;
  if (!recorder->notes || place >= DP_MAX_NOTES)
    return;
  struct dp_note *note = &recorder->notes[place];
  note->when = recorder_now(recorder);
  note->value = value;
  note->node = recorder->top->node->index;
  note->kind = kind;
  note->size = copy_payload(note->payload, payload, size);
}
