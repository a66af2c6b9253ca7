/* Only what finding return addresses needs: the cfa and the frame pointer. The formats are those
 * of the LSB's "Exception Frames" and DWARF's "Call Frame Information". */
#include "unwind/cfi.h"

#include <stdbool.h>
#include <stddef.h>

#include "arch.h"

#define TABLE_OF_OFFSETS 0x3b /* DW_EH_PE_datarel | DW_EH_PE_sdata4: what every linker writes */
#define NO_REGISTER 0xffff
#define DEEPEST_REMEMBERED 8
#define OP_DEREF 0x06
#define OP_FRAME_POINTER_PLUS (0x70 + DWARF_FRAME_POINTER) /* DW_OP_breg */

enum operation {
  CFA_NOP,
  CFA_SET_LOC,
  CFA_ADVANCE_LOC1,
  CFA_ADVANCE_LOC2,
  CFA_ADVANCE_LOC4,
  CFA_OFFSET_EXTENDED,
  CFA_RESTORE_EXTENDED,
  CFA_UNDEFINED,
  CFA_SAME_VALUE,
  CFA_REGISTER,
  CFA_REMEMBER_STATE,
  CFA_RESTORE_STATE,
  CFA_DEF_CFA,
  CFA_DEF_CFA_REGISTER,
  CFA_DEF_CFA_OFFSET,
  CFA_DEF_CFA_EXPRESSION,
  CFA_EXPRESSION,
  CFA_OFFSET_EXTENDED_SF,
  CFA_DEF_CFA_SF,
  CFA_DEF_CFA_OFFSET_SF,
  CFA_NEGATE_RA_STATE = 0x2d, /* AArch64 signs its return address */
  CFA_GNU_ARGS_SIZE,
  /* These three carry an operand in their low six bits. */
  CFA_ADVANCE_LOC = 0x40,
  CFA_OFFSET = 0x80,
  CFA_RESTORE = 0xc0,
};

struct row {
  int32_t cfa_offset;
  uint16_t cfa_register;
  int32_t frame_pointer_offset;
  int32_t return_offset;
  bool outermost;
  bool cfa_is_stored;    /* at the frame pointer plus `cfa_offset` */
  bool frame_is_chained; /* the frame pointer points to the caller's */
  bool lost; /* the return address or the frame pointer is kept in a way we do not follow */
};

struct machine {
  const uint8_t *at;
  uintptr_t location;
  uint64_t code_factor;
  int64_t data_factor;
  struct row row, remembered[DEEPEST_REMEMBERED];
  int remembered_count;
};

static uint64_t fixed(const uint8_t **at, int bytes) {
  uint64_t value = 0;
  for (int i = 0; i < bytes; i++)
    value |= (uint64_t)*(*at)++ << (8 * i);
  return value;
}

static int64_t leb128(const uint8_t **at, bool is_signed) {
  uint64_t value = 0;
  int shift = 0;
  uint8_t byte = 0;
  do {
    byte = *(*at)++;
    value |= shift < 64 ? (uint64_t)(byte & 0x7f) << shift : 0;
    shift += 7;
  } while (byte & 0x80);
  if (is_signed && shift < 64 && (byte & 0x40))
    value |= UINT64_MAX << shift;
  return (int64_t)value;
}

/* Reads a pointer's bytes; we never need its value, only lengths. */
static uint64_t encoded(const uint8_t **at, uint8_t encoding) {
  static const int bytes[8] = {sizeof(uintptr_t), 0, 2, 4, 8};
  return (encoding & 7) == 1 ? (uint64_t)leb128(at, encoding & 8) : fixed(at, bytes[encoding & 7]);
}

static void set_saved(struct row *row, int64_t which, int64_t offset) {
  if (which == DWARF_FRAME_POINTER)
    row->frame_pointer_offset = (int32_t)offset;
  if (which == DWARF_RETURN_ADDRESS)
    row->return_offset = (int32_t)offset;
}

static void set_lost(struct row *row, int64_t which) {
  row->lost |= which == DWARF_FRAME_POINTER || which == DWARF_RETURN_ADDRESS;
}

static void set_restored(struct row *row, int64_t which) {
  if (which == DWARF_FRAME_POINTER) {
    row->frame_pointer_offset = 0;
    row->frame_is_chained = false;
  }
  if (which == DWARF_RETURN_ADDRESS)
    row->return_offset = -CALL_PUSHES;
}

static bool step_cfa(struct machine *machine, uint8_t operation) {
  struct row *row = &machine->row;
  const uint8_t **at = &machine->at;
  if (operation == CFA_DEF_CFA || operation == CFA_DEF_CFA_SF || operation == CFA_DEF_CFA_REGISTER)
    row->cfa_register = (uint16_t)leb128(at, false);
  if (operation == CFA_DEF_CFA || operation == CFA_DEF_CFA_OFFSET)
    row->cfa_offset = (int32_t)leb128(at, false);
  else if (operation == CFA_DEF_CFA_SF || operation == CFA_DEF_CFA_OFFSET_SF)
    row->cfa_offset = (int32_t)(leb128(at, true) * machine->data_factor);
  else if (operation != CFA_DEF_CFA_REGISTER)
    return false;
  return true;
}

/* Only the two that describe a realigned frame are followed. */
static void step_expression(struct machine *machine, uint8_t operation) {
  struct row *row = &machine->row;
  int64_t which = operation == CFA_EXPRESSION ? leb128(&machine->at, false) : 0;
  int64_t length = leb128(&machine->at, false);
  const uint8_t *at = machine->at, *end = machine->at += length;
  bool from_frame = length > 1 && *at++ == OP_FRAME_POINTER_PLUS;
  int64_t offset = from_frame ? leb128(&at, true) : 0;
  if (operation == CFA_DEF_CFA_EXPRESSION) {
    row->cfa_register = NO_REGISTER;
    row->cfa_is_stored = from_frame && at + 1 == end && *at == OP_DEREF;
    row->cfa_offset = (int32_t)offset;
  } else if (which == DWARF_FRAME_POINTER && from_frame && at == end && !offset) {
    row->frame_is_chained = true;
  } else {
    set_lost(row, which);
  }
}

static bool step(struct machine *machine) {
  struct row *row = &machine->row;
  const uint8_t **at = &machine->at;
  uint8_t operation = *(*at)++;
  int64_t operand = operation & 0x3f;
  switch (operation & 0xc0 ? operation & 0xc0 : operation) {
  case CFA_ADVANCE_LOC1:
  case CFA_ADVANCE_LOC2:
  case CFA_ADVANCE_LOC4:
    operand = (int64_t)fixed(at, 1 << (operation - CFA_ADVANCE_LOC1));
    __attribute__((fallthrough));
  case CFA_ADVANCE_LOC:
    machine->location += (uint64_t)operand * machine->code_factor;
    return true;
  case CFA_OFFSET_EXTENDED:
  case CFA_OFFSET_EXTENDED_SF:
    operand = leb128(at, false);
    __attribute__((fallthrough));
  case CFA_OFFSET:
    set_saved(row, operand, leb128(at, operation == CFA_OFFSET_EXTENDED_SF) * machine->data_factor);
    return true;
  case CFA_RESTORE_EXTENDED:
  case CFA_SAME_VALUE:
    operand = leb128(at, false);
    __attribute__((fallthrough));
  case CFA_RESTORE:
    set_restored(row, operand);
    return true;
  case CFA_UNDEFINED:
    row->outermost |= leb128(at, false) == DWARF_RETURN_ADDRESS;
    return true;
  case CFA_REGISTER:
    set_lost(row, leb128(at, false));
    __attribute__((fallthrough));
  case CFA_GNU_ARGS_SIZE:
    leb128(at, false);
    __attribute__((fallthrough));
  case CFA_NOP:
  case CFA_NEGATE_RA_STATE:
    return true;
  case CFA_EXPRESSION:
  case CFA_DEF_CFA_EXPRESSION:
    step_expression(machine, operation);
    return true;
  case CFA_REMEMBER_STATE:
    if (machine->remembered_count == DEEPEST_REMEMBERED)
      return false;
    machine->remembered[machine->remembered_count++] = *row;
    return true;
  case CFA_RESTORE_STATE:
    if (!machine->remembered_count)
      return false;
    *row = machine->remembered[--machine->remembered_count];
    return true;
  default:
    return step_cfa(machine, operation);
  }
}

static bool run(struct machine *machine, const uint8_t *from, const uint8_t *end, uintptr_t pc) {
  for (machine->at = from; machine->at < end && machine->location <= pc;)
    if (!step(machine))
      return false;
  return true;
}

/* The last description that starts at or before `pc`, and where it starts. */
static const uint8_t *find_description(const uint8_t *table, uintptr_t pc, uintptr_t *start) {
  if (!table || table[0] != 1 || table[3] != TABLE_OF_OFFSETS)
    return NULL;
  const uint8_t *at = table + 4;
  encoded(&at, table[1]);
  size_t low = 0, high = encoded(&at, table[2]);
  const int32_t(*pairs)[2] = (const void *)at;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if ((uintptr_t)(table + pairs[middle][0]) <= pc)
      low = middle + 1;
    else
      high = middle;
  }
  if (!low)
    return NULL;
  *start = (uintptr_t)(table + pairs[low - 1][0]);
  return table + pairs[low - 1][1];
}

struct common {
  const uint8_t *instructions, *end;
  uint8_t encoding;
  bool augmented, signal;
};

static struct common read_common(const uint8_t *at, struct machine *machine) {
  struct common common = {0};
  uint64_t length = fixed(&at, 4);
  common.end = at + length;
  const uint8_t *letter = at + 5;
  for (at = letter; *at++;)
    continue;
  machine->code_factor = (uint64_t)leb128(&at, false);
  machine->data_factor = leb128(&at, true);
  leb128(&at, false); /* the return address's register */
  common.augmented = *letter == 'z';
  length = common.augmented ? (uint64_t)leb128(&at, false) : 0;
  common.instructions = at + length;
  for (; common.augmented && *letter; letter++) {
    uint8_t encoding = *letter == 'P' || *letter == 'L' || *letter == 'R' ? *at++ : 0;
    if (*letter == 'P')
      encoded(&at, encoding);
    if (*letter == 'R')
      common.encoding = encoding;
    common.signal |= *letter == 'S';
  }
  return common;
}

struct description {
  struct span function;
  struct common common;
  const uint8_t *instructions, *end;
};

/* Also sets the machine up to run it. The function is empty if none holds `pc`. */
static struct description describe(const uint8_t *table, uintptr_t pc, struct machine *machine) {
  struct description found = {0};
  const uint8_t *at = find_description(table, pc, &machine->location);
  uint64_t length = at ? fixed(&at, 4) : UINT32_MAX;
  if (length == UINT32_MAX)
    return found;
  const uint8_t *link = at;
  found.end = at + length;
  found.common = read_common(link - fixed(&at, 4), machine);
  encoded(&at, found.common.encoding);
  uintptr_t end = machine->location + encoded(&at, found.common.encoding);
  if (pc < end)
    found.function = (struct span){machine->location, end};
  length = found.common.augmented ? (uint64_t)leb128(&at, false) : 0;
  found.instructions = at + length;
  return found;
}

struct span cfi_function(const uint8_t *table, uintptr_t pc) {
  struct machine machine = {0};
  return describe(table, pc, &machine).function;
}

struct rule cfi_rule(const uint8_t *table, uintptr_t pc) {
  struct rule rule = {.kind = RULE_UNKNOWN};
  struct machine machine = {.row.cfa_register = NO_REGISTER};
  struct description found = describe(table, pc, &machine);
  if (!found.function.end)
    return rule;
  if (found.common.signal)
    return (struct rule){.kind = RULE_SIGNAL};
  if (!run(&machine, found.common.instructions, found.common.end, pc) ||
      !run(&machine, found.instructions, found.end, pc))
    return rule;

  const struct row *row = &machine.row;
  if (row->outermost)
    return (struct rule){.kind = RULE_OUTERMOST};
  bool from_stack_pointer = row->cfa_register == DWARF_STACK_POINTER;
  if (!row->lost && row->cfa_register == NO_REGISTER && row->cfa_is_stored && row->frame_is_chained)
    return arch_rule(RULE_REALIGNED, row->cfa_offset, 0, row->return_offset);
  if (row->lost || row->frame_is_chained ||
      (!from_stack_pointer && row->cfa_register != DWARF_FRAME_POINTER))
    return rule;
  return arch_rule(from_stack_pointer ? RULE_STACK_POINTER : RULE_FRAME_POINTER, row->cfa_offset,
                   row->frame_pointer_offset, row->return_offset);
}
