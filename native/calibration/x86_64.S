/* A program that deepprof profiles before the user's, to learn what its hooks cost on this machine.
 * Its sleds are written out by hand, so that building it needs no clang. */
#define LAPS 500
#define ROUNDS 41

        .macro  map_entry function, kind
        .p2align 1
8:      .pushsection xray_instr_map, "a"
9:      .quad   8b - 9b, \function - (9b + 8)
        .byte   \kind, 0, 2
        .zero   13
        .popsection
        .endm

        .macro  function name, mapped
        .type   \name, @function
        .p2align 4
\name:
.L\name:
        .cfi_startproc
        .if     \mapped
        map_entry .L\name, 0
        .endif
        .byte   0xeb, 0x09, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
        .endm

        .macro  end_function name, mapped
        .if     \mapped
        map_entry .L\name, 1
        .endif
        .byte   0xc3, 0x2e, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
        .cfi_endproc
        .size   \name, . - \name
        .endm

        .macro  repeat times, callees:vararg
        push    %rbx
        .cfi_adjust_cfa_offset 8
        .cfi_offset rbx, -16
        mov     $\times, %ebx
1:      .irp    callee, \callees
        call    \callee
        .endr
        dec     %ebx
        jnz     1b
        pop     %rbx
        .cfi_adjust_cfa_offset -8
        xor     %eax, %eax
        .endm

        .macro  pair kind, mapped
        function \kind\()_leaf, \mapped
        inc     %rdi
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

/* The C library's own would tie the program to the version of it that it was built with. */
        .globl  _start
_start: .cfi_startproc
        .cfi_undefined rip
        call    rounds
        xor     %edi, %edi
        call    exit@PLT
        .cfi_endproc

        .section .note.GNU-stack, "", @progbits
