/* Where the functions whose returns are diverted return to. x86_64/landings.S says more.
 *
 *   +0  nop
 *   +4  b hook_return      x30 still points here
 *   +8  the distance from here to its diversion's `caller` */
#include "arch/log_offsets.h"

#define DW_CFA_EXPRESSION 0x10
#define DW_CFA_VAL_EXPRESSION 0x16
#define DW_OP_BREG(number) 0x70 + number
#define LINK 30
#define SP 31

        .text
        .globl  landings
        .hidden landings
        .type   landings, %function
        .p2align 6
landings:
        .cfi_startproc
        .cfi_def_cfa sp, 8
        .cfi_escape DW_CFA_VAL_EXPRESSION, SP, 2, DW_OP_BREG(SP), 0
        /* The return address is at: x30 + 4; lit16; shl; lit16; shr, which strips any authentication
         * code; dup; deref_size 4; plus */
        .cfi_escape DW_CFA_EXPRESSION, LINK, 10, DW_OP_BREG(LINK), 4, 0x40, 0x24, 0x40, 0x25, 0x12, 0x94, 4, 0x22
        .set    number, 0
        .rept   LANDINGS
        nop
        b       hook_return
        .long   diversions + number * DIVERSION_BYTES + DIVERSION_CALLER - .
        .long   0
        .set    number, number + 1
        .endr
        .cfi_endproc
        .size   landings, . - landings

        .section .note.GNU-stack, "", %progbits
