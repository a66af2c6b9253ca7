/* The hooks that sleds reach through their module's stubs.
 *
 * Each arrives with the program's rax on top of the stack. Above it lies the address inside the
 * sled (except at an exit, which jumps here), and above that the function's return address. All
 * registers are kept; the flags too at a conditional tail call, the one place where they are live.
 *
 * The fast paths handle the ordinary call, return and tail call, and must do just what frames.c
 * does. Whatever they are unsure of goes, untouched, to hook_fired in events.c.
 *
 * The unwind information skips the sled, so a debugger or unwinder sees the hook as if the
 * function's caller had called it. */
#include "macros.inc"
#include "offsets.h"

#define CALLED 24 /* from the stack pointer to the cfa, in a hook that a sled called */
#define JUMPED 16 /* the same in one that a sled jumped to */
#define NESTED 32 /* the same in one that another hook called */

        .macro  load_recorder into
        mov     own_recorder@gottpoff(%rip), %\into
        mov     %fs:(%\into), %\into
        .endm

/* rax = the recorder's time. Clobbers rdx. */
        .macro  read_clock
        rdtsc
        shl     $32, %rdx
        sub     RECORDER_PAUSED(%rdi), %rdx
        add     %rdx, %rax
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
        function \name, \cfa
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

        slow_hook hook_entry_slow, ASM_EVENT_ENTRY, CALLED
        slow_hook hook_root_entry_slow, ASM_EVENT_ROOT_ENTRY, CALLED
        slow_hook hook_exit_slow, ASM_EVENT_EXIT, JUMPED
        slow_hook nested_exit_slow, ASM_EVENT_EXIT, NESTED
        slow_hook hook_tail, ASM_EVENT_TAIL, CALLED
        slow_hook hook_tail_sledded_slow, ASM_EVENT_TAIL_SLEDDED, CALLED
        slow_hook hook_notice, ASM_EVENT_NOTICE, CALLED
        slow_hook hook_catch, ASM_EVENT_CATCH, CALLED
        slow_hook hook_longjmp, ASM_EVENT_LONGJMP, CALLED
        slow_hook hook_fatal, ASM_EVENT_FATAL, CALLED
        slow_hook hook_named_entry, ASM_EVENT_NAMED_ENTRY, CALLED
        slow_hook hook_named_exit, ASM_EVENT_NAMED_EXIT, CALLED
        slow_hook catch_up_called, ASM_EVENT_CATCH_UP, CALLED
        slow_hook catch_up_jumped, ASM_EVENT_CATCH_UP, JUMPED
        slow_hook catch_up_nested, ASM_EVENT_CATCH_UP, NESTED

/* The stub has left the flags alone, and has not looked at the thread. rax = its recorder. */
        .macro  flag_keeping_hook name, kind, for_all=0
        function \name, CALLED
        pushfq
        .cfi_adjust_cfa_offset 8
        .if     !\for_all
        test    %rax, %rax
        jz      1f
        .endif
        save    rax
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
        function hook_point, CALLED
        fire    ASM_EVENT_POINT, CALLED
        restore rax
        stc
        ret
        end_function hook_point

/* Sets ZF if the gate was open, as arch_replace does. Clobbers rax. */
        .macro  close_gate gate
        mov     $ASM_GATE_OPEN, %eax
        cmpxchg %rsp, (%\gate)
        .endm

/* Opens the gate, and leaves the hook. */
        .macro  finish catch_up, gate, recorder, saved:vararg
        movq    $ASM_GATE_OPEN, (%\gate)
        cmpl    $0, RECORDER_DEFERRED_COUNT(%\recorder)
        .cfi_remember_state
        restore \saved
        jne     \catch_up
        restore rax
        ret
        .cfi_restore_state
        .endm

#define NEAR 16384
#define SLED 40
#define SLOT 48
#define CFA 56

/* Pushes a frame for the node in rcx above the one in rsi, and counts the call. */
        .macro  push_frame first_in_invocation
        lea     CFA(%rsp), %rax
        mov     %rax, FRAME_BYTES + FRAME_CFA(%rsi)
        mov     %rcx, FRAME_BYTES + FRAME_NODE(%rsi)
        mov     SLED(%rsp), %rax
        mov     %rax, FRAME_BYTES + FRAME_ENTRY(%rsi)
        mov     SLOT(%rsp), %rax
        mov     %rax, FRAME_BYTES + FRAME_RETURNS_TO(%rsi)
        movq    $0, FRAME_BYTES + FRAME_TAIL(%rsi)
        add     $FRAME_BYTES, %rsi
        mov     %rsi, RECORDER_TOP(%rdi)
        incq    NODE_CALLS(%rcx)
        cmpq    $0, NODE_NEXT_TOUCHED(%rcx)
        je      \first_in_invocation
        .endm

/* Ends the entry hook; then, out of line, adds the node to the invocation's list. */
        .macro  finish_entry
        finish  catch_up_called, rdx, rdi, rsi, rdx, rcx, rdi
2:      mov     RECORDER_TOUCHED(%rdi), %rax
        mov     %rax, NODE_NEXT_TOUCHED(%rcx)
        mov     %rcx, RECORDER_TOUCHED(%rdi)
        jmp     1b
        .endm

        .macro  open_untimed
        push_frame 2f
1:      movq    $ASM_OPEN_UNTIMED, NODE_OPENED(%rcx)
        mov     RECORDER_GATE(%rdi), %rdx
        finish_entry
        .endm

        .macro  open_timed
        push_frame 2f
1:      read_clock
        mov     %rax, NODE_OPENED(%rcx)
        mov     RECORDER_GATE(%rdi), %rdx
        finish_entry
        .endm

/* Steps out through functions without sleds, by the rules that unwind.c has cached, and sets CF if
 * that reaches a call made by the top frame. rsi = that frame; rcx = its node; rdx = the new cfa. */
        function called_through_others
        save    rax, r8, r9
1:      mov     -8(%rdx), %rax
        dec     %rax
        movabs  $ASM_MEMO_FACTOR, %r8
        imul    %rax, %r8
        shr     $64 - ASM_MEMO_BITS, %r8
        shl     $4, %r8
        lea     unwind_rules(%rip), %r9
        add     %r9, %r8
        mov     modules_generation(%rip), %r9d
        inc     %r9d
        shl     $ASM_MEMO_GENERATION_SHIFT, %r9
        xor     %r9, %rax
        mov     MEMO_VALUE(%r8), %r9
        xor     %r9, %rax
        cmp     MEMO_CHECK(%r8), %rax
        jne     2f
        mov     %r9d, %eax /* the rule's offset */
        shr     $8 * RULE_KIND, %r9
        cmp     $ASM_RULE_STACK_POINTER, %r9d
        jne     2f
        test    %eax, %eax
        jle     2f
        add     %rax, %rdx
        /* The top frame is near, or else on another stack: then a wrong rule could lead anywhere. */
        mov     FRAME_CFA(%rsi), %rax
        sub     %rdx, %rax
        dec     %rax
        cmp     $NEAR, %rax
        jae     2f
        mov     NODE_FRAME_BYTES(%rcx), %eax
        add     %rdx, %rax
        cmp     FRAME_CFA(%rsi), %rax
        jne     1b
        mov     -8(%rdx), %eax
        sub     FRAME_ENTRY(%rsi), %eax
        cmp     NODE_EXTENT(%rcx), %eax
        jmp     3f
2:      clc
3:      restore r9, r8, rax
        ret
        end_function called_through_others

/* The stub has saved rdi too. rax = the function's identity; rdi = the recorder.
 *
 * What counts here is how soon the node's address is known: where speculative store bypass is
 * disabled, as in most virtual machines, no later load runs until then. So the node that followed
 * the last one before is fetched ahead and tried first; the hash table costs two cache misses. */
        .macro  entry_hook name, adaptive, slow
        function \name, (CALLED + 8)
        save    rcx, rdx, rsi
        .ifc    \slow, hook_root_entry_slow
        test    %rdi, %rdi
        jz      .Lslow\@
        .endif
        mov     RECORDER_TOP(%rdi), %rsi
        mov     RECORDER_GATE(%rdi), %rdx
        mov     %rax, %rcx
        close_gate rdx
        mov     %rcx, %rax
        jne     .Lslow\@
        cmp     RECORDER_TOP(%rdi), %rsi /* a signal handler may have moved the frames meanwhile */
        jne     .Lgive_up\@
        mov     FRAME_NODE(%rsi), %rcx
        .ifc    \slow, hook_root_entry_slow
        cmpq    $0, FRAME_CFA(%rsi)
        je      .Lgive_up\@
        .endif

        /* The top frame is the caller if its stack frame lies exactly between the two calls, and
         * the return address is in its code. */
        mov     NODE_FRAME_BYTES(%rcx), %edx
        lea     CFA(%rsp, %rdx), %rdx
        cmp     FRAME_CFA(%rsi), %rdx
        jne     .Lmaybe_tail\@
        mov     SLOT(%rsp), %edx
        sub     FRAME_ENTRY(%rsi), %edx
        cmp     NODE_EXTENT(%rcx), %edx
        jae     .Lgive_up\@
.Lfind\@:
        cmp     RECORDER_LAST_FRAME(%rdi), %rsi
        jae     .Lgive_up\@
        mov     NODE_SCOPE(%rcx), %edx
        mov     RECORDER_EXPECTED(%rdi), %rcx
        cmp     NODE_FUNCTION(%rcx), %rax
        jne     .Lunexpected\@
        cmp     NODE_PARENT(%rcx), %edx
        jne     .Lunexpected\@
.Lfound\@:
        mov     NODE_SUCCESSOR(%rcx), %rdx
        cmp     %rcx, RECORDER_ENTERED(%rdi)
        je      .Lagain\@
        mov     %rcx, RECORDER_ENTERED(%rdi)
        mov     %rdx, RECORDER_EXPECTED(%rdi)
        prefetcht0 (%rdx)
.Lagain\@:

        .if     \adaptive
        subl    $1, NODE_COUNTDOWN(%rcx)
        js      .Ltimed\@
        open_untimed
.Ltimed\@:
        cmpb    $ASM_REVIEW_EVERY - 1, NODE_TIMED_CALLS(%rcx)
        je      .Lgive_up\@
        incq    NODE_TIMED_CALLS(%rcx)
        imul    $ASM_HASH_FACTOR, NODE_CALLS(%rcx), %eax /* its square is the random number */
        imul    %eax, %eax
        shr     $24, %eax
        and     NODE_SAMPLE_MASK(%rcx), %eax
        mov     %eax, NODE_COUNTDOWN(%rcx)
        open_timed
        .else
        cmpl    $0, NODE_COUNTDOWN(%rcx)
        jne     .Luntimed\@
        open_timed
.Luntimed\@:
        open_untimed
        .endif

.Lunexpected\@:
        imul    $ASM_HASH_FACTOR, %rax, %rcx
        shr     $ASM_HASH_SHIFT, %rcx
        lea     (%rcx, %rdx, 8), %rcx
        and     RECORDER_BUCKET_MASK(%rdi), %rcx
        add     RECORDER_BUCKETS(%rdi), %rcx
        mov     (%rcx), %rcx
.Lcompare\@:
        test    %rcx, %rcx
        jz      .Lgive_up\@
        cmp     NODE_FUNCTION(%rcx), %rax
        jne     .Lcollision\@
        cmp     NODE_PARENT(%rcx), %edx
        jne     .Lcollision\@
        mov     RECORDER_ENTERED(%rdi), %rdx
        mov     %rcx, NODE_SUCCESSOR(%rdx)
        mov     %rcx, RECORDER_EXPECTED(%rdi)
        jmp     .Lfound\@
.Lcollision\@:
        mov     NODE_NEXT_IN_BUCKET(%rcx), %rcx
        jmp     .Lcompare\@
.Lmaybe_tail\@:
        lea     CFA(%rsp), %rdx
        cmp     FRAME_CFA(%rsi), %rdx
        jne     .Lunwind\@
        cmpq    $ASM_TAIL_SLEDDED, FRAME_TAIL(%rsi)
        jne     .Lgive_up\@
        mov     NODE_PARENT(%rcx), %edx
        cmp     NODE_SCOPE(%rcx), %edx
        jne     .Lfind\@
        jmp     .Lgive_up\@
.Lunwind\@:
        call    called_through_others
        jb      .Lfind\@
.Lgive_up\@:
        mov     RECORDER_GATE(%rdi), %rdx
        movq    $ASM_GATE_OPEN, (%rdx)
.Lslow\@:
        restore rsi, rdx, rcx, rdi
        jmp     \slow
        end_function \name
        .endm

        entry_hook hook_entry_adaptive, 1, hook_entry_slow
        entry_hook hook_entry, 0, hook_entry_slow
/* A root that is called inside an invocation is a function like any other. */
        entry_hook hook_root_entry_adaptive, 1, hook_root_entry_slow
        entry_hook hook_root_entry, 0, hook_root_entry_slow
#undef CFA

/* Closes the top frame, and those that reached it by tail calls. rax = the recorder. */
        .macro  exit_hook name, adaptive, cfa, slow, catch_up
        function \name, \cfa
        save    rcx, rdx
        mov     %rax, %rdx
        mov     RECORDER_GATE(%rdx), %rcx
        close_gate rcx
        jne     7f
        .if     \adaptive
        mov     RECORDER_TOP(%rdx), %rax
        lea     16 + \cfa(%rsp), %rcx
        cmp     FRAME_CFA(%rax), %rcx
        jne     5f
        cmp     FRAME_CFA - FRAME_BYTES(%rax), %rcx
        je      5f
        cmpq    $0, FRAME_STACK(%rax)
        jne     5f
        mov     FRAME_NODE(%rax), %rcx
        cmpq    $ASM_OPEN_UNTIMED, NODE_OPENED(%rcx)
        jne     5f
        sub     $FRAME_BYTES, %rax
        mov     %rax, RECORDER_TOP(%rdx)
        movq    $0, NODE_OPENED(%rcx)
        mov     RECORDER_GATE(%rdx), %rcx
        finish  \catch_up, rcx, rdx, rdx, rcx
        .endif

5:      save    rsi, rdi
        mov     %rdx, %rdi
        lea     32 + \cfa(%rsp), %rax
        mov     RECORDER_GATE(%rdi), %rdx
        mov     RECORDER_TOP(%rdi), %rsi
        cmp     FRAME_CFA(%rsi), %rax
        jne     8f
1:      cmpq    $0, FRAME_STACK(%rsi)
        jne     8f
        mov     FRAME_NODE(%rsi), %rcx
        sub     $FRAME_BYTES, %rsi
        cmpq    $ASM_OPEN_UNTIMED, NODE_OPENED(%rcx)
        jbe     2f
        mov     RECORDER_NEXT_CALL(%rdi), %rax
        cmp     RECORDER_CALLS_END(%rdi), %rax
        jae     8f
        mov     %rsi, RECORDER_TOP(%rdi)
        mov     NODE_OPENED(%rcx), %rsi
        movq    $0, NODE_OPENED(%rcx)
        mov     %rsi, CALL_OPENED(%rax)
        mov     NODE_INDEX(%rcx), %edx
        mov     %rdx, CALL_NODE(%rax)
        read_clock
        mov     %rax, RECORDER_LATEST(%rdi)
        sub     %rsi, %rax
        jb      4f /* the counter has stepped back */
        add     %rax, NODE_TICKS(%rcx)
        .if     \adaptive
        mov     $ASM_LONGEST_TYPICAL, %edx
        cmp     %rdx, %rax
        cmovb   %eax, %edx
        add     %edx, NODE_TYPICAL_TICKS(%rcx)
        .endif
        cmp     RECORDER_SHORTEST(%rdi), %rax
        jb      4f
        mov     RECORDER_NEXT_CALL(%rdi), %rdx
        mov     %rax, CALL_TICKS(%rdx)
        add     $CALL_BYTES, %rdx
        mov     %rdx, RECORDER_NEXT_CALL(%rdi)
4:      mov     RECORDER_TOP(%rdi), %rsi
        mov     RECORDER_GATE(%rdi), %rdx
        lea     32 + \cfa(%rsp), %rax
        cmp     FRAME_CFA(%rsi), %rax
        je      1b
        finish  \catch_up, rdx, rdi, rdi, rsi, rdx, rcx

2:      mov     %rsi, RECORDER_TOP(%rdi)
        movq    $0, NODE_OPENED(%rcx)
        jmp     4b
8:      movq    $ASM_GATE_OPEN, (%rdx)
        restore rdi, rsi
7:      restore rdx, rcx
        jmp     \slow
        end_function \name
        .endm

        exit_hook hook_exit_adaptive, 1, JUMPED, hook_exit_slow, catch_up_jumped
        exit_hook hook_exit, 0, JUMPED, hook_exit_slow, catch_up_jumped
        exit_hook nested_exit, 1, NESTED, nested_exit_slow, catch_up_nested

/* Notes in the top frame how it is leaving. One store, so the gate need not be closed.
 * rax = the recorder. */
        .macro  mark_tail how, unsure
        save    rcx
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

/* Makes the tail call an ordinary call, so that its return is seen, and comes back with CF clear:
 * the sled then returns instead of jumping. r11 is scratch in a call through the PLT. */
        function hook_tail_library, CALLED
        mark_tail ASM_TAIL_LIBRARY, 2f
1:      restore rax
        mov     modules_generation(%rip), %r11d
        save    r11, r11
        mov     16(%rsp), %r11
        add     $6, %r11
        notrack call *%r11
        restore r11, r11
        call    library_returned
        cmp     modules_generation(%rip), %r11d
        jne     3f
        ret     /* equal, so CF is clear */
        /* A module has been unloaded meanwhile, perhaps the sled's own. */
3:      add     $8, %rsp
        .cfi_adjust_cfa_offset -8
        ret
        .cfi_restore_state
2:      restore rcx
        fire    ASM_EVENT_TAIL_LIBRARY, CALLED
        jmp     1b
        end_function hook_tail_library

/* The same for a short sled, which has no return of its own. Two returns, the first to the second,
 * keep the processor's prediction of later ones in step. */
        function hook_tail_library_short, CALLED
        mark_tail ASM_TAIL_LIBRARY, 2f
1:      restore rax
        mov     (%rsp), %r11
        save    r11, r11
        notrack call *%r11
        restore r11, r11
        call    library_returned
        lea     3f(%rip), %r11
        mov     %r11, (%rsp)
        ret
        .cfi_adjust_cfa_offset -8
3:      ret
        .cfi_restore_state
2:      restore rcx
        fire    ASM_EVENT_TAIL_LIBRARY, CALLED
        jmp     1b
        end_function hook_tail_library_short

        function library_returned, (NESTED - 8)
        save    rax
        load_recorder rax
        test    %rax, %rax
        jz      nested_exit_slow
        cmpl    $0, settings + SETTINGS_USE_COUNTER(%rip)
        jne     nested_exit
        jmp     nested_exit_slow
        end_function library_returned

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
