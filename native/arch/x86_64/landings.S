/* Where the functions whose returns are diverted return to. See unwind/returns.h.
 *
 *   +0  nop               an unwinder looks at the byte before a return address
 *   +1  call hook_return
 *   +8  the distance from here to its diversion's `caller` */
#include "offsets.h"

#define DW_CFA_EXPRESSION 0x10
#define DW_CFA_VAL_EXPRESSION 0x16
#define DW_OP_BREG(number) 0x70 + number
#define RIP 16
#define RSP 7

        .text
        .globl  landings
        .hidden landings
        .type   landings, @function
        .p2align 6
landings:
        .cfi_startproc
        /* It has no frame. But libgcc tells frames apart by their cfa, so it claims a word. */
        .cfi_def_cfa rsp, 8
        .cfi_escape DW_CFA_VAL_EXPRESSION, RSP, 2, DW_OP_BREG(RSP), 0
        /* The return address is at: pc; const1s -16; and; plus_uconst 8; dup; deref_size 4; plus */
        .cfi_escape DW_CFA_EXPRESSION, RIP, 11, DW_OP_BREG(RIP), 0, 0x09, 0xf0, 0x1a, 0x23, 8, 0x12, 0x94, 4, 0x22
        .set    number, 0
        .rept   LANDINGS
        nop
        call    hook_return
        int3
        .byte   0x3d /* so that a disassembler takes the distance for an operand */
        .long   diversions + number * DIVERSION_BYTES + DIVERSION_CALLER - .
        .long   0xcccccccc
        .set    number, number + 1
        .endr
        .cfi_endproc
        .size   landings, . - landings

        .section .note.GNU-stack, "", @progbits
