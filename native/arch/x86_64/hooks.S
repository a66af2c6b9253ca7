/* The hooks that a module's stubs jump to, with what they cannot log themselves.
 *
 * Each arrives with the program's rax just under the stack pointer, and an argument in rax. On top
 * of the stack lies the address inside the sled (except at an exit, which jumps here), and above
 * that the function's return address. All registers are kept; the flags too at a conditional tail
 * call, the one place where they are live.
 *
 * The unwind information skips the sled, so a debugger or unwinder sees the hook as if the
 * function's caller had called it. */
#include "offsets.h"

#include "macros.inc"

#define CALLED 24 /* from the stack pointer to the cfa, once rax is saved, in a hook that a sled called */
#define JUMPED 16 /* the same in one that a sled jumped to */
#define NESTED 32 /* the same in one that another hook called */

        .macro  hook name, cfa
        function \name, (\cfa - 8)
        lea     -8(%rsp), %rsp
        .cfi_adjust_cfa_offset 8
        .endm

/* Calls hook_fired(registers, kind, address in the sled, rax). Starts and ends with rax saved. */
        .macro  fire kind, cfa
        sub     $128, %rsp
        .cfi_adjust_cfa_offset 128
        mov     %rcx, 8(%rsp)
        mov     %rsi, 48(%rsp)
        mov     %rax, %rcx
        mov     $\kind, %esi
        lea     128 + \cfa - 8(%rsp), %rax
        call    fire_event
        add     $128, %rsp
        .cfi_adjust_cfa_offset -128
        .endm

        .macro  slow_hook name, kind, cfa
        hook    \name, \cfa
        fire    \kind, \cfa
        restore rax
        ret
        end_function \name
        .endm

        .text
        .globl  hooks_start, hooks_end
        .hidden hooks_start, hooks_end
hooks_start:

/* rax = where the function's return address is; esi = the kind; the caller has made room for a
 * struct registers, with rcx and rsi in it, and the program's rax lies just above that. */
        function fire_event
        mov     %rax, 8 + 32(%rsp)
        mov     8 + 128(%rsp), %rax
        mov     %rax, 8 + 0(%rsp)
        mov     %rdx, 8 + 16(%rsp)
        mov     %rbx, 8 + 24(%rsp)
        mov     %rbp, 8 + 40(%rsp)
        mov     %rdi, 8 + 56(%rsp)
        .irp    n, 8, 9, 10, 11, 12, 13, 14, 15
        mov     %r\n, 8 + 8 * \n(%rsp)
        .endr
        lea     8(%rsp), %rdi
        mov     32(%rdi), %rdx
        mov     -8(%rdx), %rdx
        save    rbp
        .cfi_rel_offset rbp, 0
        mov     %rsp, %rbp
        .cfi_def_cfa_register rbp
        and     $-16, %rsp
        call    hook_fired
        leave
        .cfi_def_cfa rsp, 8
        .cfi_restore rbp
        mov     8 + 8(%rsp), %rcx
        mov     8 + 16(%rsp), %rdx
        mov     8 + 48(%rsp), %rsi
        mov     8 + 56(%rsp), %rdi
        .irp    n, 8, 9, 10, 11
        mov     8 + 8 * \n(%rsp), %r\n
        .endr
        ret
        end_function fire_event

        slow_hook hook_entry, ASM_EVENT_ENTRY, CALLED
        slow_hook hook_root_entry, ASM_EVENT_ROOT_ENTRY, CALLED
        slow_hook hook_excluded_entry, ASM_EVENT_EXCLUDED_ENTRY, CALLED
        slow_hook hook_exit, ASM_EVENT_EXIT, JUMPED
        slow_hook nested_exit, ASM_EVENT_EXIT, NESTED
        slow_hook hook_tail, ASM_EVENT_TAIL, CALLED
        slow_hook hook_tail_sledded, ASM_EVENT_TAIL_SLEDDED, CALLED
        slow_hook hook_notice, ASM_EVENT_NOTICE, CALLED
        slow_hook hook_catch, ASM_EVENT_CATCH, CALLED
        slow_hook hook_longjmp, ASM_EVENT_LONGJMP, CALLED
        slow_hook hook_fatal, ASM_EVENT_FATAL, CALLED
        slow_hook hook_named_entry, ASM_EVENT_NAMED_ENTRY, CALLED
        slow_hook hook_named_exit, ASM_EVENT_NAMED_EXIT, CALLED
        slow_hook hook_probe, ASM_EVENT_PROBE, CALLED
        slow_hook hook_root_probe, ASM_EVENT_ROOT_PROBE, CALLED
        slow_hook hook_point_probe, ASM_EVENT_POINT_PROBE, CALLED
        slow_hook hook_thread, ASM_EVENT_THREAD, CALLED
        slow_hook hook_gomp, (ASM_EVENT_THREAD + 1), CALLED
        slow_hook hook_kmp, (ASM_EVENT_THREAD + 2), CALLED
        slow_hook hook_std_thread, (ASM_EVENT_THREAD + 3), CALLED
        slow_hook hook_c11_thread, (ASM_EVENT_THREAD + 4), CALLED
        slow_hook hook_gomp_task, (ASM_EVENT_THREAD + 5), CALLED
        slow_hook hook_kmp_task, (ASM_EVENT_THREAD + 6), CALLED
        slow_hook hook_work, ASM_EVENT_WORK, CALLED
        slow_hook hook_log_full, ASM_EVENT_LOG_FULL, CALLED
        slow_hook hook_log_full_at_exit, ASM_EVENT_LOG_FULL, JUMPED
        slow_hook nested_log_full, ASM_EVENT_LOG_FULL, NESTED

/* The stub has left the flags alone, and has not looked at the thread. rax = its recorder. */
        .macro  flag_keeping_hook name, kind, for_all=0
        hook    \name, CALLED
        pushfq
        .cfi_adjust_cfa_offset 8
        .if     !\for_all
        test    %rax, %rax
        jz      1f
        .endif
        pushq   8(%rsp) /* the program's rax */
        .cfi_adjust_cfa_offset 8
        fire    \kind, (CALLED + 16)
        restore rax
1:      popfq
        .cfi_adjust_cfa_offset -8
        restore rax
        ret
        end_function \name
        .endm

        flag_keeping_hook hook_tail_branch, ASM_EVENT_TAIL
        flag_keeping_hook hook_point_branch, ASM_EVENT_POINT, 1
        flag_keeping_hook hook_custom_event, ASM_EVENT_CUSTOM
        flag_keeping_hook hook_typed_event, ASM_EVENT_TYPED

/* It sets CF, so that a library tail's sled goes on to its jump. */
        hook    hook_point, CALLED
        fire    ASM_EVENT_POINT, CALLED
        restore rax
        stc
        ret
        end_function hook_point

/* A landing calls this, and so leaves its own address where the real one was. Hand-written code may
 * return a result in the flags. */
        function hook_return
        save    rax
        pushfq
        .cfi_adjust_cfa_offset 8
        lea     landings(%rip), %rax
        neg     %rax
        add     16(%rsp), %rax
        and     $-LANDING_BYTES, %rax
        save    rcx
        lea     diversions(%rip), %rcx
        lea     (%rcx, %rax, DIVERSION_BYTES / LANDING_BYTES), %rax
        mov     (%rax), %rcx
        mov     %rcx, 24(%rsp)
        restore rcx
        mov     8(%rax), %rax
        pushq   8(%rsp) /* the program's rax */
        .cfi_adjust_cfa_offset 8
        fire    ASM_EVENT_RETURN, (JUMPED + 16)
        restore rax
        popfq
        .cfi_adjust_cfa_offset -8
        restore rax
        ret
        end_function hook_return

/* Makes the tail call an ordinary call, so that its return is seen, and comes back with CF clear:
 * the sled then returns instead of jumping. r11 is scratch in a call through the PLT. */
        function hook_tail_library, (CALLED - 8)
        mov     -8(%rsp), %rax
        mov     modules_generation(%rip), %r11d
        save    r11, r11
        mov     16(%rsp), %r11
        add     $6, %r11
        notrack call *%r11
        restore r11, r11
        call    library_returned
        cmp     modules_generation(%rip), %r11d
        jne     1f
        ret     /* equal, so CF is clear */
        /* A module has been unloaded meanwhile, perhaps the sled's own. */
1:      add     $8, %rsp
        .cfi_adjust_cfa_offset -8
        ret
        end_function hook_tail_library

/* The same for a short sled, which has no return of its own. Two returns, the first to the second,
 * keep the processor's prediction of later ones in step. */
        function hook_tail_library_short, (CALLED - 8)
        mov     -8(%rsp), %rax
        mov     (%rsp), %r11
        save    r11, r11
        notrack call *%r11
        restore r11, r11
        call    library_returned
        lea     1f(%rip), %r11
        mov     %r11, (%rsp)
        ret
        .cfi_adjust_cfa_offset -8
1:      ret
        end_function hook_tail_library_short

/* Logs the exit, as stubs.S would. rcx and rsi are scratch after a library's call. */
        function library_returned, (NESTED - 8)
        mov     %rax, -8(%rsp)
        mov     recording@gottpoff(%rip), %rax
        cmpq    $0, %fs:(%rax)
        je      1f
        mov     own_log@gottpoff(%rip), %rax
        mov     %fs:(%rax), %rax
        lea     NESTED - 16(%rsp), %rsi
        cmp     LOG_FLOOR(%rax), %rsi
        jb      nested_exit
        cmp     LOG_TIMED_FROM(%rax), %rsi
        jae     nested_exit
        take_slot
        movq    $0, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        mov     %rsi, LOG_SPILL(%rax, %rcx)
        cmp     LOG_LIMIT(%rax), %rcx
        jae     2f
1:      mov     -8(%rsp), %rax
        ret
2:      lea     LOG_SPILL(%rax, %rcx), %rax
        jmp     nested_log_full
        end_function library_returned

        function arch_return_at_once
        ret
        end_function arch_return_at_once

/* See hooks/work.h. r11 is scratch in a call through a pointer. */
        function door_code
        .set    number, 0
        .rept   DOORS
        endbr64
        mov     $number, %r11d
        jmp     1f
        .balign DOOR_BYTES, 0xcc
        .set    number, number + 1
        .endr
1:      mov     %rax, -16(%rsp)
        call    hook_work
        notrack jmp *%r11
        end_function door_code

hooks_end:

/* The loader calls this as it would its own empty function, and may know that to change nothing. */
        function hook_loader
        save    rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
        lea     loader_event(%rip), %rdi
        lea     loader_save_area(%rip), %rcx
        call    arch_call_library
        restore r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        ret
        end_function hook_loader
        .local  loader_save_area
        .comm   loader_save_area, ASM_VECTOR_STATE_BYTES, 64

        .section .note.GNU-stack, "", @progbits
