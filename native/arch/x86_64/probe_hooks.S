/* The hooks that coverage's stubs call. A stub has stepped over the red zone and pushed rax, which
 * now holds its probe. The flags are kept too: hand-written code may jump to a symbol with them
 * live. The unwind information skips the stub, as in hooks.S. */
#include "macros.inc"
#include "offsets.h"

#define FROM_STUB (128 + 24) /* from the stack pointer to the cfa */
#define FUTEX_TID_MASK 0x3fffffff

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

/* The add is atomic, so any shard would be exact. Threads have different stacks, and so mostly
 * different cache lines. */
        function hook_count, FROM_STUB
        save    rcx, rdx
        mov     %rax, %rdx
        lahf
        seto    %al
        mov     channel_header(%rip), %rcx
        testl   $FUTEX_TID_MASK, HEADER_OWNER(%rcx)
        jz      1f
        mov     %rsp, %rcx
        shr     $16, %rcx
        imul    $ASM_HASH_FACTOR, %ecx, %ecx
        shr     $32 - ASM_SHARD_BITS, %ecx
        shl     $12, %ecx
        add     PROBE_COUNTER(%rdx), %rcx
        lock incq (%rcx)
        restore_flags
        .cfi_remember_state
        restore rdx, rcx
        ret
        .cfi_restore_state
1:      restore_flags
        mov     %rdx, %rax
        restore rdx, rcx
        jmp     hook_abandoned
        end_function hook_count

        .section .note.GNU-stack, "", @progbits
