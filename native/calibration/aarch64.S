/* As x86_64.S. */
#define LAPS 500
#define ROUNDS 41

        .macro  sled function, kind, mapped
8:      b       . + 32
        .rept   7
        nop
        .endr
        .if     \mapped
        .pushsection xray_instr_map, "a"
9:      .quad   8b - 9b, \function - (9b + 8)
        .byte   \kind, 0, 2
        .zero   13
        .popsection
        .endif
        .endm

        .macro  function name, mapped
        .type   \name, %function
        .p2align 4
\name:
.L\name:
        .cfi_startproc
        sled    .L\name, 0, \mapped
        .endm

        .macro  end_function name, mapped
        sled    .L\name, 1, \mapped
        ret
        .cfi_endproc
        .size   \name, . - \name
        .endm

        .macro  repeat times, callees:vararg
        stp     x19, x30, [sp, #-16]!
        .cfi_def_cfa_offset 16
        .cfi_offset x19, -16
        .cfi_offset x30, -8
        mov     w19, #\times
1:      .irp    callee, \callees
        bl      \callee
        .endr
        subs    w19, w19, #1
        b.ne    1b
        ldp     x19, x30, [sp], #16
        .cfi_def_cfa_offset 0
        .cfi_restore x19
        .cfi_restore x30
        .endm

        .macro  pair kind, mapped
        function \kind\()_leaf, \mapped
        add     x0, x0, #1
        end_function \kind\()_leaf, \mapped
        function \kind\()_root, 1
        repeat  LAPS, \kind\()_leaf
        end_function \kind\()_root, 1
        .endm

        .text
        pair    bare, 0
        pair    counted, 1
        pair    timed, 1

        function empty_root, 1
        end_function empty_root, 1

        function rounds, 0
        repeat  ROUNDS, bare_root, counted_root, timed_root, empty_root
        end_function rounds, 0

        .globl  _start
_start: .cfi_startproc
        .cfi_undefined x30
        bl      rounds
        mov     w0, #0
        bl      exit
        .cfi_endproc

        .section .note.GNU-stack, "", %progbits
