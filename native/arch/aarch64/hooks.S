/* The hooks that sleds and coverage's stubs call.
 *
 * Each arrives with the program's x16 and x30 on top of the stack, and keeps every other register.
 * The C that it calls touches no vector register. The flags are dead at a sled. Only a bystander is
 * dealt with here; all else goes to hook_fired in events.c.
 *
 * The unwind information skips the sled, so a debugger or unwinder sees the hook as if the
 * function's caller had called it. */
#include "code.h"
#include "macros.inc"

#define REGISTERS 256 /* a struct registers */
#define IN_SLED REGISTERS
#define SAVED (REGISTERS + 16)

        .macro  hook name
        function \name
        .cfi_def_cfa_offset 16
        .cfi_offset x30, -8
        .endm

/* Those that C may change, but for x16. */
        .macro  scratch pair
        \pair   x0, x1, [sp]
        \pair   x2, x3, [sp, #16]
        \pair   x4, x5, [sp, #32]
        \pair   x6, x7, [sp, #48]
        \pair   x8, x9, [sp, #64]
        \pair   x10, x11, [sp, #80]
        \pair   x12, x13, [sp, #96]
        \pair   x14, x15, [sp, #112]
        \pair   x17, x18, [sp, #136]
        .endm

        .macro  save_scratch
        sub     sp, sp, #SAVED
        .cfi_adjust_cfa_offset SAVED
        scratch stp
        str     x30, [sp, #IN_SLED]
        .endm

        .macro  restore_scratch
        scratch ldp
        ldr     x30, [sp, #IN_SLED]
        add     sp, sp, #SAVED
        .cfi_adjust_cfa_offset -SAVED
        .endm

/* After save_scratch, with hook_fired's other arguments in place. */
        .macro  fire
        stp     x19, x20, [sp, #152]
        stp     x21, x22, [sp, #168]
        stp     x23, x24, [sp, #184]
        stp     x25, x26, [sp, #200]
        stp     x27, x28, [sp, #216]
        ldp     x4, x5, [sp, #SAVED]
        str     x4, [sp, #128]
        stp     x29, x5, [sp, #232]
        add     x4, sp, #SAVED + 16
        str     x4, [sp, #248]
        mov     x0, sp
        bl      hook_fired
        .endm

        .text
        .globl  hooks_start, hooks_end
        .hidden hooks_start, hooks_end
hooks_start:

        hook    hook_sled
        str     x17, [sp, #-16]!
        .cfi_adjust_cfa_offset 16
        ldr     w16, [x30, #TO_SECOND_WORD]
        tbnz    w16, #FOR_ALL_BIT, 1f
        mrs     x17, tpidr_el0
        adrp    x16, :gottprel:lowest_watched
        ldr     x16, [x16, #:gottprel_lo12:lowest_watched]
        ldr     x16, [x17, x16]
        add     x17, sp, #16
        cmp     x17, x16
        b.hs    1f
        .cfi_remember_state
        ldr     x17, [sp], #16
        .cfi_adjust_cfa_offset -16
        ret
        .cfi_restore_state

1:      ldr     x17, [sp], #16
        .cfi_adjust_cfa_offset -16
        save_scratch
        ldp     w3, w4, [x30, #TO_FIRST_WORD]
        str     w4, [sp, #IN_SLED + 8]
        ubfx    w1, w4, #0, #EVENT_BITS
        lsr     w4, w4, #MODULE_SHIFT
        orr     x3, x3, x4, lsl #32
        mov     x2, x30
        fire
        ldr     w16, [sp, #IN_SLED + 8]
        restore_scratch
        tbnz    w16, #CALLS_LIBRARY_BIT, 2f
        ret

        /* Makes the tail call an ordinary call, so that its return is seen, and then returns for
         * the function: its module may have been unloaded meanwhile. */
2:      add     x16, x30, #TO_NEXT_INSTRUCTION
        blr     x16
        save_scratch
        mov     w1, #ASM_EVENT_EXIT
        mov     x2, #0
        mov     x3, #0
        fire
        restore_scratch
        ldp     x16, x30, [sp], #16
        .cfi_def_cfa_offset 0
        .cfi_restore x30
        ret
        end_function hook_sled

hooks_end:

/* A stub's call is followed by the distance from there to its probe, and returns past that. */
        .macro  probe_hook name, callee
        hook    \name
        save_scratch
        ldrsw   x0, [x30]
        add     x0, x0, x30
        bl      \callee
        restore_scratch
        add     x30, x30, #4
        ret
        end_function \name
        .endm

        probe_hook hook_first_hit, probes_first_hit
        probe_hook hook_count, count_call

/* The loader calls this as it would its own empty function, and may know that to change nothing. */
        function hook_loader
        open_frame
        sub     sp, sp, #REGISTERS
        scratch stp
        adrp    x0, loader_event
        add     x0, x0, :lo12:loader_event
        bl      arch_call_library
        scratch ldp
        close_frame
        ret
        end_function hook_loader

        .section .note.GNU-stack, "", %progbits
