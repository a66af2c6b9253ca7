/* The ways of calling that C cannot express. */
#include <sys/syscall.h>

#include "code.h"
#include "macros.inc"

#define VECTORS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, \
                23, 24, 25, 26, 27, 28, 29, 30, 31
#define PREDICATES 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15

        .arch   armv8-a+sve

        .macro  unless_sve label
        adrp    x9, arch_has_sve
        ldrb    w9, [x9, :lo12:arch_has_sve]
        cbz     w9, \label
        .endm

/* The predicates and the first-fault register take three vectors' room, below the vectors. */
        .macro  sve_registers move
        .irp    n, VECTORS
        \move   z\n, [sp, #3 + \n, mul vl]
        .endr
        .irp    n, PREDICATES
        \move   p\n, [sp, #\n, mul vl]
        .endr
        .endm

        .macro  save_sve
        addvl   sp, sp, #-32
        addvl   sp, sp, #-3
        sve_registers str
        rdffr   p0.b
        str     p0, [sp, #16, mul vl]
        .endm

        .macro  restore_sve
        ldr     p0, [sp, #16, mul vl]
        wrffr   p0.b
        sve_registers ldr
        .endm

        .macro  neon_registers move
        .irp    n, VECTORS
        \move   q\n, [sp, #16 * \n]
        .endr
        .endm

        .text

        function arch_syscall
        mov     x8, x0
        mov     x0, x1
        mov     x1, x2
        mov     x2, x3
        mov     x3, x4
        mov     x4, x5
        mov     x5, x6
        unless_sve 1f
        open_frame
        save_sve
        svc     #0
        restore_sve
        close_frame
        ret
1:      svc     #0
        ret
        end_function arch_syscall

        function arch_start_thread
        mov     x10, x0
        mov     x4, x2
        mov     x0, #ASM_THREAD_FLAGS & 0xffff
        movk    x0, #ASM_THREAD_FLAGS >> 16, lsl #16
        mov     x8, #SYS_clone
        unless_sve 1f
        open_frame
        save_sve
        svc     #0
        cbz     x0, 2f
        restore_sve
        close_frame
        ret
1:      svc     #0
        cbz     x0, 2f
        ret
2:      .cfi_undefined x30
        mov     x29, #0
        blr     x10
        mov     x0, #0
        mov     x8, #SYS_exit
        svc     #0
        end_function arch_start_thread

        function arch_call_library
        open_frame
        mrs     x9, fpsr
        str     x9, [sp, #-16]!
        mov     x16, x0
        mov     x0, x1
        mov     x1, x2
        unless_sve 1f
        save_sve
        blr     x16
        restore_sve
        b       2f
1:      sub     sp, sp, #32 * 16
        neon_registers str
        blr     x16
        neon_registers ldr
2:      ldr     x9, [x29, #-16]
        msr     fpsr, x9
        close_frame
        ret
        end_function arch_call_library

        function arch_read_floats
        stp     d0, d1, [x0]
        stp     d2, d3, [x0, #16]
        stp     d4, d5, [x0, #32]
        stp     d6, d7, [x0, #48]
        ret
        end_function arch_read_floats

        function arch_set_float_result
        fmov    d0, x0
        ret
        end_function arch_set_float_result

        .section .note.GNU-stack, "", %progbits
