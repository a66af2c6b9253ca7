/* Assembler macros that keep the unwind information in step with the stack. */

        .macro  function name, cfa=8
        .globl  \name
        .hidden \name
        .type   \name, @function
        .p2align 6
\name:
        .cfi_startproc
        .cfi_def_cfa_offset \cfa
        .endm

        .macro  end_function name
        .cfi_endproc
        .size   \name, . - \name
        .endm

        .macro  save registers:vararg
        .irp    register, \registers
        push    %\register
        .cfi_adjust_cfa_offset 8
        .endr
        .endm

        .macro  restore registers:vararg
        .irp    register, \registers
        pop     %\register
        .cfi_adjust_cfa_offset -8
        .endr
        .endm

/* rax = the log; rcx = the slot. One instruction takes it, so no signal handler can get the same. */
        .macro  take_slot count=1
        mov     $\count * EVENT_BYTES, %ecx
        xadd    %rcx, LOG_NEXT(%rax)
        .endm
