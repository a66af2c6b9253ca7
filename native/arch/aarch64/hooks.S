/* The hooks that sleds and coverage's stubs call.
 *
 * Each arrives with the program's x16 and x30 on top of the stack, and keeps every other register.
 * The C that it calls touches no vector register. The flags are dead at a sled. An ordinary entry, exit
 * or tail call is logged here, as x86_64/stubs.S does it; all else goes to hook_fired in events.c.
 *
 * The unwind information skips the sled, so a debugger or unwinder sees the hook as if the
 * function's caller had called it. */
#include "arch/log_offsets.h"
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
        ldr     x5, [sp, #240] /* the return may have been diverted */
        str     x5, [sp, #SAVED + 8]
        .endm

        .text
        .globl  hooks_start, hooks_end
        .hidden hooks_start, hooks_end
hooks_start:

        .macro  load_thread_variable into, name
        mrs     x17, tpidr_el0
        adrp    x16, :gottprel:\name
        ldr     x16, [x16, #:gottprel_lo12:\name]
        ldr     \into, [x17, x16]
        .endm

/* What logging needs, beside x16 and x17. */
#define SPARE 64
        .macro  spare pair
        \pair   x0, x1, [sp, #16]
        \pair   x2, x3, [sp, #32]
        \pair   x4, x5, [sp, #48]
        .endm

        .macro  drop_spare
        ldr     x17, [sp], #SPARE
        .cfi_adjust_cfa_offset -SPARE
        .endm

/* x17 = the log; x4 = the slot; x16 = its address, less LOG_SPILL. A signal makes the store fail. */
        .macro  take_slot
9:      ldxr    x4, [x17]
        add     x16, x4, #EVENT_BYTES
        stxr    w5, x16, [x17]
        cbnz    w5, 9b
        add     x16, x17, x4
        .endm

        hook    hook_sled
        str     x17, [sp, #-SPARE]!
        .cfi_adjust_cfa_offset SPARE
        .cfi_remember_state
        ldr     w16, [x30, #TO_SECOND_WORD]
        tbnz    w16, #FOR_ALL_BIT, .Lslow
        load_thread_variable x16, lowest_watched
        add     x17, sp, #SPARE
        cmp     x17, x16
        b.pl    .Lreturn /* see lowest_watched */

        /* x1 = the place; x0 = the rest of the head; x2 = the detail; x3 = timed_from, if timed. */
        spare   stp
        load_thread_variable x17, own_log
        add     x1, sp, #SPARE + 8
        ldr     x4, [x17, #LOG_FLOOR]
        ldr     x5, [x17, #LOG_CEILING]
        cmp     x1, x4
        ccmp    x1, x5, #2, hs
        b.hs    .Lunsure
        ldp     w2, w0, [x30, #TO_FIRST_WORD]
        and     w3, w0, #(1 << EVENT_BITS) - 1
        cmp     w3, #ASM_EVENT_EXIT
        b.eq    .Lexit
        cmp     w3, #ASM_EVENT_TAIL_SLEDDED
        b.eq    .Ltail
        cmp     w3, #ASM_EVENT_ENTRY
        ccmp    w3, #ASM_EVENT_PROBE, #4, ne
        b.ne    .Lunsure

        lsr     w0, w0, #MODULE_SHIFT
        adrp    x16, code_maps
        add     x16, x16, :lo12:code_maps
        add     x16, x16, x0, lsl #MAP_BYTES_SHIFT
        ldp     x4, x5, [x16]
        ldr     x3, [x1]
        sub     x3, x3, x4
        sub     x3, x3, #1
        cmp     x3, x5
        b.hs    .Lunsure
        ldp     x4, x5, [x16, #MAP_CALLERS]
        cbz     x4, .Lunsure
        lsr     x16, x3, #ASM_CALLER_SHIFT
        ldrb    w4, [x4, x16]
        cmp     w4, #ASM_CALLER_SLEDDED
        b.ne    .Lunsure
        lsr     w16, w2, #ASM_ALLOWANCE_SHIFT
        ldrb    w5, [x5, x16]
        cbz     w5, .Lunsure /* ALLOWANCE_UNREACHED */
        orr     x2, x2, x3, lsl #32
        lsl     x0, x0, #ASM_MODULE_SHIFT
        orr     x0, x0, #ASM_LOGGED_ENTRY
        mov     x3, x1
        ldrb    w4, [x30, #TO_SECOND_WORD]
        cmp     w4, #ASM_EVENT_PROBE
        b.eq    .Lprobe
        cmp     w5, #ASM_ALLOWANCE_UNTIMED
        b.ne    .Ltimed
        b       .Lperhaps_timed

.Lprobe:
        ldr     x4, [x17, #LOG_TIMED_FROM]
        cmp     x1, x4
        b.hs    .Lunsure
        b       .Luntimed

.Ltail: mov     x0, #ASM_LOGGED_TAIL
        mov     x2, #ASM_TAIL_SLEDDED
        b       .Luntimed

.Lexit: mov     x0, #0
        mov     x2, #0
        add     x3, x1, #8
.Lperhaps_timed:
        ldr     x4, [x17, #LOG_TIMED_FROM]
        cmp     x1, x4
        b.hs    .Ltimed
.Luntimed:
        take_slot
        orr     x0, x0, x1
        stp     x0, x2, [x16, #LOG_SPILL]
.Llogged:
        ldr     x5, [x17, #LOG_LIMIT]
        cmp     x4, x5
        b.hs    .Lfull
        spare   ldp
.Lreturn:
        drop_spare
        ret
        .cfi_restore_state
        .cfi_remember_state

.Ltimed:
        adrp    x16, settings + SETTINGS_USE_COUNTER
        ldr     w16, [x16, :lo12:settings + SETTINGS_USE_COUNTER]
        cbz     w16, .Lunsure
        take_slot
        isb
        mrs     x5, cntvct_el0
        ldr     x16, [x17, #LOG_TO_TICKS]
        add     x16, x16, x17
        add     x16, x16, x4
        str     x5, [x16, #LOG_SPILL]
        add     x16, x17, x4
        orr     x0, x0, x1
        orr     x0, x0, #1 << ASM_TIMED_BIT
        stp     x0, x2, [x16, #LOG_SPILL]
        str     x3, [x17, #LOG_TIMED_FROM]
        b       .Llogged

.Lfull: spare   ldp
        drop_spare
        save_scratch
        mov     w1, #ASM_EVENT_LOG_FULL
        mov     x2, x30
        add     x3, x16, #LOG_SPILL
        fire
        restore_scratch
        ret
        .cfi_restore_state

.Lunsure:
        spare   ldp
.Lslow: drop_spare
        ldr     w16, [x30, #TO_SECOND_WORD]
        tbnz    w16, #CALLS_LIBRARY_BIT, 2f
        save_scratch
        ldp     w3, w4, [x30, #TO_FIRST_WORD]
        ubfx    w1, w4, #0, #EVENT_BITS
        lsr     w4, w4, #MODULE_SHIFT
        orr     x3, x3, x4, lsl #32
        mov     x2, x30
        fire
        restore_scratch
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

/* A landing branches here, with its own address in x30. */
        function hook_return
        stp     x16, x30, [sp, #-16]!
        .cfi_def_cfa_offset 16
        .cfi_offset x30, -8
        save_scratch
        ldr     w3, [x30, #4]
        add     x3, x3, x30
        ldur    x4, [x3, #4 - DIVERSION_CALLER]
        ldur    x3, [x3, #12 - DIVERSION_CALLER]
        str     x4, [sp, #SAVED + 8]
        mov     w1, #ASM_EVENT_RETURN
        mov     x2, #0
        fire
        restore_scratch
        ldp     x16, x30, [sp], #16
        .cfi_def_cfa_offset 0
        .cfi_restore x30
        ret
        end_function hook_return

        hook    arch_return_at_once
        ldp     x16, x30, [sp], #16
        .cfi_def_cfa_offset 0
        .cfi_restore x30
        ret
        end_function arch_return_at_once

/* See hooks/work.h. */
        .globl  door_code
        .hidden door_code
        .type   door_code, %function
        .p2align 4
door_code:
        .cfi_startproc
        .set    number, 0
        .rept   DOORS
        hint    34 /* bti c */
        mov     x17, #number
        b       1f
        nop
        .set    number, number + 1
        .endr
1:      stp     x16, x30, [sp, #-16]!
        .cfi_def_cfa_offset 16
        .cfi_offset x30, -8
        save_scratch
        mov     w1, #ASM_EVENT_WORK
        fire
        restore_scratch
        ldp     x16, x30, [sp], #16
        .cfi_def_cfa_offset 0
        .cfi_restore x30
        br      x17
        end_function door_code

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
