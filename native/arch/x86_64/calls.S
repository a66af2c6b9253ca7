/* The ways of calling that C cannot express. */
#include <sys/syscall.h>

#include "macros.inc"
#include "offsets.h"

#define VECTOR_COMPONENTS 0xe7 /* x87, SSE, AVX and AVX-512; no library routine touches AMX */

        .text

        function arch_start_thread
        mov     %rdi, %r9
        mov     %rdx, %r10
        mov     $ASM_THREAD_FLAGS, %edi
        mov     $SYS_clone, %eax
        syscall
        test    %rax, %rax
        jz      1f
        ret
1:      .cfi_undefined rip
        xor     %ebp, %ebp
        call    *%r9
        xor     %edi, %edi
        mov     $SYS_exit, %eax
        syscall
        end_function arch_start_thread

        function arch_call_library
        save    rbp
        .cfi_rel_offset rbp, 0
        mov     %rsp, %rbp
        .cfi_def_cfa_register rbp
        push    %rcx
        and     $-16, %rsp
        mov     %rdi, %r11
        mov     %rsi, %rdi
        mov     %rdx, %rsi
        cmpb    $0, arch_has_xsave(%rip)
        je      1f
        mov     $VECTOR_COMPONENTS, %eax
        xor     %edx, %edx
        xsave64 (%rcx)
        call    *%r11
        mov     -8(%rbp), %rcx
        mov     $VECTOR_COMPONENTS, %eax
        xor     %edx, %edx
        xrstor64 (%rcx)
        jmp     2f
1:      fxsave64 (%rcx)
        call    *%r11
        mov     -8(%rbp), %rcx
        fxrstor64 (%rcx)
2:      leave
        .cfi_def_cfa rsp, 8
        .cfi_restore rbp
        ret
        end_function arch_call_library

        function arch_sample_jump
        lea     8(%rsp), %rax
        mov     %rax, (%rdx)
        mov     (%rsp), %rax
        mov     %rax, 8(%rdx)
        mov     %rbp, 16(%rdx)
        jmp     *%rsi
        end_function arch_sample_jump

        function arch_read_floats
        .irp    n, 0, 1, 2, 3, 4, 5, 6, 7
        movq    %xmm\n, 8 * \n(%rdi)
        .endr
        ret
        end_function arch_read_floats

        function arch_set_float_result
        movq    %rdi, %xmm0
        ret
        end_function arch_set_float_result

        .section .note.GNU-stack, "", @progbits
