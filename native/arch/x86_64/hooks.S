/* The hooks that sleds reach through their module's stubs.
 *
 * Each arrives with the program's rax on top of the stack. Above it lies the address inside the
 * sled (except at an exit, which jumps here), and above that the function's return address. All
 * registers are kept; the flags too at a conditional tail call, the one place where they are live.
 *
 * The fast paths handle the ordinary call, return and tail call, and must do just what frames.c
 * does. Whatever they are unsure of goes, untouched, to event_fired in events.c.
 *
 * The unwind information skips the sled, so a debugger or unwinder sees the hook as if the
 * function's caller had called it. */
#include "macros.inc"
#include "offsets.h"

#define CALLED 24 /* from the stack pointer to the cfa, in a hook that a sled called */
#define JUMPED 16 /* the same in one that a sled jumped to */
#define NESTED 32 /* the same in one that another hook called */

        .macro  load_recorder into
        mov     recording@gottpoff(%rip), %\into
        mov     %fs:(%\into), %\into
        .endm

/* rax = the recorder's time. Clobbers rdx. */
        .macro  read_clock
        rdtsc
        shl     $32, %rdx
        sub     RECORDER_PAUSED(%rdi), %rdx
        add     %rdx, %rax
        .endm

/* Calls event_fired(registers, kind, address in the sled, rax). Starts and ends with rax saved. */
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
        function \name, \cfa
        fire    \kind, \cfa
        restore rax
        ret
        end_function \name
        .endm

        .section .rodata
        .p2align 3
hash_factor:
        .quad   ASM_HASH_FACTOR

        .text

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
        call    event_fired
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

        slow_hook hook_entry_slow, ASM_EVENT_ENTRY, CALLED
        slow_hook hook_root_entry, ASM_EVENT_ROOT_ENTRY, CALLED
        slow_hook hook_exit_slow, ASM_EVENT_EXIT, JUMPED
        slow_hook nested_exit_slow, ASM_EVENT_EXIT, NESTED
        slow_hook hook_tail, ASM_EVENT_TAIL, CALLED
        slow_hook hook_tail_sledded_slow, ASM_EVENT_TAIL_SLEDDED, CALLED
        slow_hook hook_notice, ASM_EVENT_NOTICE, CALLED
        slow_hook hook_catch, ASM_EVENT_CATCH, CALLED
        slow_hook hook_longjmp, ASM_EVENT_LONGJMP, CALLED
        slow_hook catch_up_called, ASM_EVENT_CATCH_UP, CALLED
        slow_hook catch_up_jumped, ASM_EVENT_CATCH_UP, JUMPED
        slow_hook catch_up_nested, ASM_EVENT_CATCH_UP, NESTED

/* The stub has left the flags alone, and has not looked at the thread. */
        function hook_tail_branch, CALLED
        pushfq
        .cfi_adjust_cfa_offset 8
        save    rax
        fire    ASM_EVENT_TAIL, (CALLED + 16)
        restore rax
        popfq
        .cfi_adjust_cfa_offset -8
        restore rax
        ret
        end_function hook_tail_branch

/* rax = the function's identity. */
        function hook_entry, CALLED
        save    rcx, rdx, rsi, rdi, r8
#define SLED 48
#define SLOT 56
#define CFA 64
        load_recorder rdi
        test    %rdi, %rdi
        jz      .Lentry_slow
        mov     RECORDER_GATE(%rdi), %r8
        cmpq    $ASM_GATE_OPEN, (%r8)
        jne     .Lentry_slow
        mov     %rsp, (%r8)
        mov     RECORDER_TOP(%rdi), %rsi
        mov     FRAME_NODE(%rsi), %rcx

        /* The top frame is the caller if its stack frame lies exactly between the two calls, and
         * the return address is in its code. */
        mov     NODE_FRAME_BYTES(%rcx), %edx
        lea     CFA(%rsp, %rdx), %rdx
        cmp     FRAME_CFA(%rsi), %rdx
        jne     .Lentry_maybe_tail
        mov     SLOT(%rsp), %rdx
        sub     FRAME_ENTRY(%rsi), %rdx
        mov     NODE_EXTENT(%rcx), %r8d
        cmp     %r8, %rdx
        jae     .Lentry_give_up
.Lentry_find:
        cmp     RECORDER_LAST_FRAME(%rdi), %rsi
        jae     .Lentry_give_up
        mov     NODE_SCOPE(%rcx), %r8d
        mov     %r8, %rdx
        shl     $32, %rdx
        add     %rax, %rdx
        imul    hash_factor(%rip), %rdx
        shr     $ASM_HASH_SHIFT, %rdx
        and     RECORDER_BUCKET_MASK(%rdi), %rdx
        mov     RECORDER_BUCKETS(%rdi), %rcx
        mov     (%rcx, %rdx, 8), %rcx
.Lentry_compare:
        test    %rcx, %rcx
        jz      .Lentry_give_up
        cmp     NODE_FUNCTION(%rcx), %rax
        jne     .Lentry_collision
        cmp     NODE_PARENT(%rcx), %r8d
        jne     .Lentry_collision

        add     $FRAME_BYTES, %rsi
        lea     CFA(%rsp), %rax
        mov     %rax, FRAME_CFA(%rsi)
        mov     %rcx, FRAME_NODE(%rsi)
        mov     SLED(%rsp), %rax
        mov     %rax, FRAME_ENTRY(%rsi)
        mov     SLOT(%rsp), %rax
        mov     %rax, FRAME_RETURNS_TO(%rsi)
        movq    $0, FRAME_TAIL(%rsi)
        mov     %rsi, RECORDER_TOP(%rdi)
        incq    NODE_CALLS(%rcx)
        cmpq    $0, NODE_NEXT_TOUCHED(%rcx)
        jne     1f
        mov     RECORDER_TOUCHED(%rdi), %rax
        mov     %rax, NODE_NEXT_TOUCHED(%rcx)
        mov     %rcx, RECORDER_TOUCHED(%rdi)
1:      mov     RECORDER_GATE(%rdi), %r8
        cmpl    $0, NODE_TIMED(%rcx)
        je      2f
        read_clock
        mov     %rax, NODE_OPENED(%rcx)
2:      movq    $ASM_GATE_OPEN, (%r8)
        cmpl    $0, RECORDER_DEFERRED_COUNT(%rdi)
        .cfi_remember_state
        restore r8, rdi, rsi, rdx, rcx
        jne     catch_up_called
        restore rax
        ret
        .cfi_restore_state

.Lentry_collision:
        mov     NODE_NEXT_IN_BUCKET(%rcx), %rcx
        jmp     .Lentry_compare
.Lentry_maybe_tail:
        lea     CFA(%rsp), %rdx
        cmp     FRAME_CFA(%rsi), %rdx
        jne     .Lentry_give_up
        cmpq    $ASM_TAIL_SLEDDED, FRAME_TAIL(%rsi)
        jne     .Lentry_give_up
        mov     NODE_PARENT(%rcx), %edx
        cmp     NODE_SCOPE(%rcx), %edx
        jne     .Lentry_find
.Lentry_give_up:
        mov     RECORDER_GATE(%rdi), %r8
        movq    $ASM_GATE_OPEN, (%r8)
.Lentry_slow:
        restore r8, rdi, rsi, rdx, rcx
        jmp     hook_entry_slow
        end_function hook_entry
#undef CFA

/* Closes the top frame, and those that reached it by tail calls. */
        .macro  exit_hook name, cfa, slow, catch_up
        function \name, \cfa
        save    rcx, rdx, rsi, rdi, r8
        load_recorder rdi
        test    %rdi, %rdi
        jz      9f
        mov     RECORDER_GATE(%rdi), %r8
        cmpq    $ASM_GATE_OPEN, (%r8)
        jne     9f
        mov     %rsp, (%r8)
        mov     RECORDER_TOP(%rdi), %rsi
        lea     40 + \cfa(%rsp), %rax
        cmp     FRAME_CFA(%rsi), %rax
        jne     8f
        xor     %eax, %eax /* the clock has not been read */

1:      cmpq    $0, FRAME_STACK(%rsi)
        jne     8f
        mov     FRAME_NODE(%rsi), %rcx
        sub     $FRAME_BYTES, %rsi
        cmpl    $0, NODE_TIMED(%rcx)
        je      4f
        mov     RECORDER_NEXT_CALL(%rdi), %r8
        cmp     RECORDER_CALLS_END(%rdi), %r8
        jae     8f
        test    %rax, %rax
        jnz     2f
        read_clock
        mov     %rax, RECORDER_LATEST(%rdi)
2:      mov     %rsi, RECORDER_TOP(%rdi)
        mov     NODE_OPENED(%rcx), %rdx
        movq    $0, NODE_OPENED(%rcx)
        mov     %rdx, CALL_OPENED(%r8)
        sub     %rax, %rdx
        jae     5f /* no time has passed, or the counter stepped back */
        neg     %rdx
        add     %rdx, NODE_TICKS(%rcx)
3:      cmp     RECORDER_SHORTEST(%rdi), %rdx
        jb      4f
        mov     %rdx, CALL_TICKS(%r8)
        mov     NODE_INDEX(%rcx), %edx
        mov     %rdx, CALL_NODE(%r8)
        add     $CALL_BYTES, %r8
        mov     %r8, RECORDER_NEXT_CALL(%rdi)
4:      mov     %rsi, RECORDER_TOP(%rdi)
        lea     40 + \cfa(%rsp), %rdx
        cmp     FRAME_CFA(%rsi), %rdx
        je      1b

        mov     RECORDER_GATE(%rdi), %r8
        movq    $ASM_GATE_OPEN, (%r8)
        cmpl    $0, RECORDER_DEFERRED_COUNT(%rdi)
        .cfi_remember_state
        restore r8, rdi, rsi, rdx, rcx
        jne     \catch_up
        restore rax
        ret
        .cfi_restore_state

5:      xor     %edx, %edx
        jmp     3b
8:      mov     RECORDER_GATE(%rdi), %r8
        movq    $ASM_GATE_OPEN, (%r8)
9:      restore r8, rdi, rsi, rdx, rcx
        jmp     \slow
        end_function \name
        .endm

        exit_hook hook_exit, JUMPED, hook_exit_slow, catch_up_jumped
        exit_hook nested_exit, NESTED, nested_exit_slow, catch_up_nested

/* Notes in the top frame how it is leaving. One store, so the gate need not be closed. */
        .macro  mark_tail how, unsure
        save    rcx
        load_recorder rax
        test    %rax, %rax
        jz      \unsure
        mov     RECORDER_GATE(%rax), %rcx
        cmpq    $ASM_GATE_OPEN, (%rcx)
        jne     \unsure
        mov     RECORDER_TOP(%rax), %rax
        lea     8 + CALLED(%rsp), %rcx
        cmp     FRAME_CFA(%rax), %rcx
        jne     \unsure
        movq    $\how, FRAME_TAIL(%rax)
        .cfi_remember_state
        restore rcx
        .endm

        function hook_tail_sledded, CALLED
        mark_tail ASM_TAIL_SLEDDED, 1f
        restore rax
        ret
        .cfi_restore_state
1:      restore rcx
        jmp     hook_tail_sledded_slow
        end_function hook_tail_sledded

/* Makes the tail call an ordinary call, so that its return is seen, and comes back with ZF clear:
 * the sled then returns instead of jumping. r11 is scratch in a call through the PLT. */
        function hook_tail_library, CALLED
        mark_tail ASM_TAIL_LIBRARY, 2f
1:      restore rax
        mov     (%rsp), %r11
        add     $6, %r11
        notrack call *%r11
        call    library_returned
        or      $1, %r11d
        ret
        .cfi_restore_state
2:      restore rcx
        fire    ASM_EVENT_TAIL_LIBRARY, CALLED
        jmp     1b
        end_function hook_tail_library

        function library_returned, (NESTED - 8)
        save    rax
        cmpl    $0, settings + SETTINGS_USE_COUNTER(%rip)
        jne     nested_exit
        jmp     nested_exit_slow
        end_function library_returned

/* The loader calls this as it would its own empty function, and may know that to change nothing. */
        function hook_loader
        save    rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
        lea     runtime_loader_event(%rip), %rdi
        lea     loader_save_area(%rip), %rcx
        call    arch_call_library
        restore r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        ret
        end_function hook_loader
        .local  loader_save_area
        .comm   loader_save_area, ASM_VECTOR_STATE_BYTES, 64

        .section .note.GNU-stack, "", @progbits
