/* The hooks that coverage's stubs call. A stub has stepped over the red zone and pushed rax, which
 * now holds its probe. The flags are kept too: hand-written code may jump to a symbol with them
 * live. The unwind information skips the stub, as in hooks.S. */
#include "macros.inc"
#include "offsets.h"

#define FROM_STUB (128 + 24) /* from the stack pointer to the cfa */
#define FUTEX_TID_MASK 0x3fffffff
#define PAGE_BITS 12
#define SHARED_BITS 3
#define RSEQ_CPU 4 /* these two are offsets in the kernel's struct rseq */
#define RSEQ_SEQUENCE 8
#define RSEQ_SIGNATURE 0x53053053

        .macro  calling_hook name, callee
        function \name, FROM_STUB
        pushfq
        .cfi_adjust_cfa_offset 8
        save    rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp
        .cfi_rel_offset rbp, 0
        mov     %rsp, %rbp
        .cfi_def_cfa_register rbp
        and     $-16, %rsp
        cld
        mov     %rax, %rdi
        call    \callee
        mov     %rbp, %rsp
        .cfi_def_cfa_register rsp
        restore rbp
        .cfi_restore rbp
        restore r11, r10, r9, r8, rdi, rsi, rdx, rcx
        popfq
        .cfi_adjust_cfa_offset -8
        ret
        end_function \name
        .endm

        .macro  restore_flags
        add     $127, %al
        sahf
        .endm

        .text

        calling_hook hook_first_hit, probes_first_hit
        calling_hook hook_abandoned, probes_abandoned

/* A locked add takes most of the time, so the first CPUs have a shard each, and add to it in a
 * restartable sequence: the kernel starts that again if it interrupts it. Other CPUs, and threads
 * that glibc has not registered for that, share the first shards by the addresses of their stacks. */
        function hook_count, FROM_STUB
        save    rcx, rdx, rsi
        mov     %rax, %rdx
        lahf
        seto    %al
        mov     channel_header(%rip), %rcx
        testl   $FUTEX_TID_MASK, HEADER_OWNER(%rcx)
        jz      3f
        mov     jumps_rseq_offset(%rip), %rsi
        test    %rsi, %rsi
        jz      2f
.Lagain:
        lea     sequence(%rip), %rcx
        mov     %rcx, %fs:RSEQ_SEQUENCE(%rsi)
.Lbegin:
        mov     %fs:RSEQ_CPU(%rsi), %ecx
        cmp     $(1 << ASM_SHARD_BITS) - (1 << SHARED_BITS), %ecx
        jae     2f
        shl     $PAGE_BITS, %ecx
        add     PROBE_COUNTER(%rdx), %rcx
        incq    1 << SHARED_BITS << PAGE_BITS(%rcx)
.Ldone: restore_flags
        .cfi_remember_state
        restore rsi, rdx, rcx
        ret
        .cfi_restore_state

        .byte   0x0f, 0xb9, 0x3d /* makes the signature part of an instruction, ud1 */
        .long   RSEQ_SIGNATURE
.Linterrupted:
        jmp     .Lagain

2:      mov     %rsp, %rcx
        shr     $16, %rcx
        imul    $ASM_HASH_FACTOR, %ecx, %ecx
        shr     $32 - SHARED_BITS, %ecx
        shl     $PAGE_BITS, %ecx
        add     PROBE_COUNTER(%rdx), %rcx
        lock incq (%rcx)
        jmp     .Ldone

3:      restore_flags
        mov     %rdx, %rax
        restore rsi, rdx, rcx
        jmp     hook_abandoned
        end_function hook_count

        .section .data.rel.ro, "aw"
        .p2align 5
sequence: /* a struct rseq_cs */
        .long   0, 0
        .quad   .Lbegin, .Ldone - .Lbegin, .Linterrupted

        .section .note.GNU-stack, "", @progbits
