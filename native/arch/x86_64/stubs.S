/* The stubs that sleds call. stubs.c copies them next to each module, and fills in the blanks.
 *
 * On top of the stack lies the address inside the sled, and above it the function's return address;
 * an exit's sled jumps here instead. The stack pointer never moves, so one rule unwinds a whole stub:
 * registers are saved in the red zone. What cannot be logged here goes to a hook in hooks.S.
 *
 * A bystander runs the first two instructions and a `ret`. */
#include "offsets.h"

#include "macros.inc"

#define B(name) (BLANK + BLANK_##name)
#define WIDE(name) (B(name) + ((B(name) + 1) << 32))
#define SAVED_RAX -8(%rsp)
#define SAVED_RCX -16(%rsp)
#define SAVED_RDX -24(%rsp)
#define SAVED_LOG -32(%rsp)
#define SAVED_SLOT -40(%rsp)
#define SAVED_RSI -32(%rsp)
#define SAVED_RDI -40(%rsp)

        .macro  stub name
        .globl  \name
        .hidden \name
\name:
        .endm

        .macro  end_stub name
        .p2align 3
.Lhook_\name:
        .quad   WIDE(HOOK)
.Lfull_hook_\name:
        .quad   WIDE(FULL_HOOK)
.Lpast_base_\name:
        .quad   WIDE(PAST_BASE)
.Luse_counter_\name:
        .long   B(USE_COUNTER)
        .org    \name + STUB_BYTES, 0xcc
        .endm

        .macro  if_bystander label
        cmp     %fs:B(LOWEST_WATCHED), %rsp
        jns     \label /* see lowest_watched */
        .endm

/* A longjmp, a throw or a recursive root's exit matters at any depth. */
        .macro  if_not_recording label
        cmpq    $1, %fs:B(RECORDING)
        jb      \label
        .endm

/* After take_slot. Keeps rax and rcx. */
        .macro  store_ticks
        mov     %rax, SAVED_LOG
        mov     %rcx, SAVED_SLOT
        add     LOG_TO_TICKS(%rax), %rcx
        add     %rax, %rcx
        rdtsc
        mov     %eax, LOG_SPILL(%rcx)
        mov     %edx, LOG_SPILL + 4(%rcx)
        mov     SAVED_LOG, %rax
        mov     SAVED_SLOT, %rcx
        .endm

        .macro  unless_timeable name, place, label
        cmp     LOG_CEILING(%rax), \place
        jae     \label
        cmpl    $0, .Luse_counter_\name(%rip)
        je      \label
        .endm

        .macro  function_to_rax
        movabs  $WIDE(FUNCTION), %rax
        add     (%rsp), %rax
        .endm

/* The fold can prove the parent if the caller has sleds, which the map of callers says. */
        .macro  entry name, root
        stub    \name
        .if     \root
        mov     %rax, SAVED_RAX
        if_bystander 6f
        .else
        if_bystander 2f
        mov     %rax, SAVED_RAX
        .endif
        mov     %rcx, SAVED_RCX
        mov     %rdx, SAVED_RDX
        mov     8(%rsp), %rdx
        sub     .Lpast_base_\name(%rip), %rdx
        cmp     $B(CODE_BYTES), %rdx
        movabs  $WIDE(CALLERS), %rax
        .if     \root
        jae     5f
        .else
        jae     \name + CALLBACK_STUB * STUB_BYTES
        .endif
        mov     %edx, %ecx
        shr     $ASM_CALLER_SHIFT, %ecx
        cmpb    $ASM_CALLER_SLEDDED, (%rax, %rcx)
        .if     \root
        jne     5f
        .else
        jne     \name + FAR_ENTRY_STUB * STUB_BYTES
        .endif
        mov     (%rsp), %ecx
        sub     $B(FIRST_ENTRY), %ecx
        shl     $32, %rdx
        or      %rcx, %rdx
        shr     $ASM_ALLOWANCE_SHIFT, %ecx
        cmpb    $ASM_ALLOWANCE_UNTIMED, B(ALLOWANCES)(%rax, %rcx)
        mov     %fs:B(OWN_LOG), %rax
        lea     8(%rsp), %rcx
        jne     7f
        cmp     LOG_TIMED_FROM(%rax), %rcx
        jae     3f
        cmp     LOG_FLOOR(%rax), %rcx
        jb      5f
        take_slot
        mov     %rdx, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        movabs  $WIDE(HEAD), %rdx
        add     %rsp, %rdx
        mov     %rdx, LOG_SPILL(%rax, %rcx)
1:
.Llogged_\name:
        mov     SAVED_RDX, %rdx
        cmp     LOG_LIMIT(%rax), %rcx
        jae     4f
        mov     SAVED_RCX, %rcx
        mov     SAVED_RAX, %rax
2:      ret

7:      jb      5f /* it is not reached yet */
3:      cmp     LOG_FLOOR(%rax), %rcx
        jb      5f
        unless_timeable \name, %rcx, 5f
        take_slot
        mov     %rdx, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        store_ticks
        movabs  $WIDE(HEAD), %rdx
        add     %rsp, %rdx
        bts     $ASM_TIMED_BIT, %rdx
        mov     %rdx, LOG_SPILL(%rax, %rcx)
        lea     8(%rsp), %rdx
        mov     %rdx, LOG_TIMED_FROM(%rax)
        jmp     1b

4:      log_is_full \name
5:
.Lunsure_\name:
        mov     SAVED_RCX, %rcx
        mov     SAVED_RDX, %rdx
6:      function_to_rax
        jmp     *.Lhook_\name(%rip)
        end_stub \name
        .endm

        .macro  log_is_full name
        lea     LOG_SPILL(%rax, %rcx), %rax
        mov     SAVED_RCX, %rcx
        jmp     *.Lfull_hook_\name(%rip)
        .endm

/* The stack pointer is the place, and an exit's kind is 0: so it is the whole head. */
        .macro  exit name, filter
        stub    \name
        \filter 2f
        mov     %rax, SAVED_RAX
        mov     %fs:B(OWN_LOG), %rax
        cmp     LOG_FLOOR(%rax), %rsp
        jb      5f
        cmp     LOG_TIMED_FROM(%rax), %rsp
        jae     3f
        mov     %rcx, SAVED_RCX
        take_slot
        movq    $0, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        mov     %rsp, LOG_SPILL(%rax, %rcx)
1:      cmp     LOG_LIMIT(%rax), %rcx
        jae     4f
        mov     SAVED_RCX, %rcx
        mov     SAVED_RAX, %rax
2:      ret

3:      unless_timeable \name, %rsp, 5f
        mov     %rcx, SAVED_RCX
        mov     %rdx, SAVED_RDX
        take_slot
        movq    $0, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        store_ticks
        mov     %rsp, %rdx
        bts     $ASM_TIMED_BIT, %rdx
        mov     %rdx, LOG_SPILL(%rax, %rcx)
        lea     8(%rsp), %rdx
        mov     %rdx, LOG_TIMED_FROM(%rax)
        mov     SAVED_RDX, %rdx
        jmp     1b

4:      log_is_full \name
5:      jmp     *.Lhook_\name(%rip)
        end_stub \name
        .endm

/* Without a filter it leaves the flags alone, and gives the hook the thread's recorder. */
        .macro  to_hook name, filter=, function=0, carry=0
        stub    \name
        .ifnb   \filter
        \filter 1f
        .endif
        mov     %rax, SAVED_RAX
        .if     \function
        function_to_rax
        .else
        mov     %fs:B(RECORDING), %rax
        .endif
        jmp     *.Lhook_\name(%rip)
1:      .if     \carry
        stc
        .endif
        ret
        end_stub \name
        .endm

        .section .rodata
        .p2align 6
        entry   entry_stub, 0
        entry   root_entry_stub, 1
        exit    exit_stub, if_bystander
        exit    root_exit_stub, if_not_recording
        to_hook excluded_entry_stub, if_bystander, 1
        to_hook watched_stub, if_bystander
        to_hook library_tail_stub, if_bystander, 0, 1 /* CF sends its sled on to the jump */
        to_hook any_depth_stub, if_not_recording
        to_hook unfiltered_stub

/* The entry stub goes on in one of the next two, with rax = the map of callers, if the caller may have
 * no sleds. They log an untimed entry's own step and the last, as logging.c does. */
#define IN_ENTRY_STUB(label, name, number) name - number * STUB_BYTES + (label##entry_stub - entry_stub)

/* rax = the log; rsi = the entry's place. */
        .macro  begin_far_entry unsure
        mov     %rsi, SAVED_RSI
        mov     %rdi, SAVED_RDI
        mov     (%rsp), %esi
        sub     $B(FIRST_ENTRY), %esi
        shr     $ASM_ALLOWANCE_SHIFT, %esi
        cmpb    $ASM_ALLOWANCE_UNTIMED, B(ALLOWANCES)(%rax, %rsi)
        jne     \unsure
        mov     %fs:B(OWN_LOG), %rax
        lea     8(%rsp), %rsi
        cmp     LOG_FLOOR(%rax), %rsi
        jb      \unsure
        cmp     LOG_TIMED_FROM(%rax), %rsi
        jae     \unsure
        .endm

/* After take_slot: rsi and rdx = the last step's head and detail. */
        .macro  log_far_entry
        lea     LOG_SPILL(%rax, %rcx), %rdi
        mov     %rsi, 2 * EVENT_BYTES(%rdi)
        mov     %rdx, 2 * EVENT_BYTES + EVENT_DETAIL(%rdi)
        lea     8 + ASM_LOGGED_STEP(%rsp), %rdx
        mov     %rdx, EVENT_BYTES(%rdi)
        mov     8(%rsp), %rdx
        mov     %rdx, EVENT_BYTES + EVENT_DETAIL(%rdi)
        mov     (%rsp), %edx
        sub     $B(FIRST_ENTRY), %edx
        bts     $33, %rdx /* two follow */
        mov     %rdx, EVENT_DETAIL(%rdi)
        movabs  $WIDE(HEAD), %rdx
        lea     ASM_LOGGED_FAR_ENTRY - ASM_LOGGED_ENTRY(%rsp, %rdx), %rdx
        mov     %rdx, (%rdi)
        .endm

        .macro  end_far_entry label
        mov     SAVED_RSI, %rsi
        mov     SAVED_RDI, %rdi
        jmp     \label
        .endm

/* The caller is in another module. This takes a call that comes just as the last callback did. */
        stub    callback_stub
        begin_far_entry 5f
        lea     8(%rsi), %rcx
        cmp     LOG_CALLBACK(%rax), %rcx
        jne     5f
        mov     (%rsi), %rcx
        cmp     LOG_CALLBACK + CALLBACK_PC(%rax), %rcx
        jne     5f
        cmp     LOG_DOUBT(%rax), %rsi
        jbe     5f
        mov     LOG_CALLBACK + CALLBACK_GUARD(%rax), %rcx
        cmp     %rsi, %rcx
        jb      5f
        cmp     LOG_CEILING(%rax), %rcx
        ja      5f
        mov     (%rcx), %rcx
        cmp     LOG_CALLBACK + CALLBACK_GUARDED(%rax), %rcx
        jne     5f
        mov     LOG_CALLBACK + CALLBACK_OUTER_CFA(%rax), %rdi
        mov     LOG_CALLBACK + CALLBACK_OUTER_PC(%rax), %rdx
        take_slot 3
        cmp     LOG_SPILL - EVENT_BYTES(%rax, %rcx), %rsi
        jne     4f
        lea     ASM_LOGGED_STEP - 8(%rdi), %rsi
        log_far_entry
        end_far_entry (IN_ENTRY_STUB(.Llogged_, callback_stub, CALLBACK_STUB))
4:      .irp    slot, 0, 1, 2
        movq    $ASM_LOGGED_TAIL, LOG_SPILL + \slot * EVENT_BYTES(%rax, %rcx) /* NO_EVENT */
        movq    $0, LOG_SPILL + \slot * EVENT_BYTES + EVENT_DETAIL(%rax, %rcx)
        .endr
        movq    $0, LOG_CALLBACK(%rax)
5:      end_far_entry (IN_ENTRY_STUB(.Lunsure_, callback_stub, CALLBACK_STUB))
        end_stub callback_stub

/* The caller is in this module, and the map has the size of its frame. rcx = the index there. */
        stub    far_entry_stub
        movzbl  (%rax, %rcx), %edx
        begin_far_entry 5f
        mov     %rbp, %rdi

        /* rsi = a call's place; edx = what the map has on its caller; rdi = its frame pointer. */
1:      cmp     $ASM_CALLER_FRAME_POINTER, %edx
        je      3f
        sub     $ASM_CALLER_DOUBTFUL, %edx
        jbe     5f
        lea     (%rsi, %rdx, 8), %rsi
        xor     %edi, %edi
        cmp     LOG_CEILING(%rax), %rsi
        jae     5f
2:      mov     (%rsi), %rdx
        sub     .Lpast_base_far_entry_stub(%rip), %rdx
        cmp     $B(CODE_BYTES), %rdx
        jae     5f
        movabs  $WIDE(CALLERS), %rcx
        shr     $ASM_CALLER_SHIFT, %edx
        movzbl  (%rcx, %rdx), %edx
        cmp     $ASM_CALLER_SLEDDED, %edx
        jne     4f

        movq    $0, LOG_CALLBACK(%rax)
        mov     (%rsi), %rdx
        add     $ASM_LOGGED_STEP, %rsi
        take_slot 3
        log_far_entry
        end_far_entry (IN_ENTRY_STUB(.Llogged_, far_entry_stub, FAR_ENTRY_STUB))

3:      cmp     %rsi, %rdi
        jbe     5f
        lea     8(%rdi), %rsi
        cmp     LOG_CEILING(%rax), %rsi
        jae     5f
        mov     (%rdi), %rdi
        jmp     2b
        /* A step that is left out must not be able to meet a frame. */
4:      cmp     LOG_DOUBT(%rax), %rsi
        ja      1b
5:      end_far_entry (IN_ENTRY_STUB(.Lunsure_, far_entry_stub, FAR_ENTRY_STUB))
        end_stub far_entry_stub

/* A trampoline calls these two with rax saved, and the function's offset in it. */
        .macro  probe_to_hook name
        or      .Lmodule_\name(%rip), %rax
        jmp     *.Lhook_\name(%rip)
.Lmodule_\name:
        .quad   WIDE(MODULE)
        .endm

        .macro  unless_untimed label
        lea     8(%rsp), %rcx
        cmp     LOG_TIMED_FROM(%rax), %rcx
        jae     \label
        cmp     LOG_FLOOR(%rax), %rcx
        jb      \label
        .endm

        stub    unfiltered_probe_stub
        probe_to_hook unfiltered_probe_stub
        end_stub unfiltered_probe_stub

        stub    probe_stub
        if_bystander 2f
        mov     %rcx, SAVED_RCX
        mov     %rdx, SAVED_RDX
        mov     8(%rsp), %rcx
        sub     .Lpast_base_probe_stub(%rip), %rcx
        cmp     $B(CODE_BYTES), %rcx
        jae     6f
        mov     %rcx, %rdx
        shl     $32, %rdx
        or      %rax, %rdx
        shr     $ASM_ALLOWANCE_SHIFT, %eax
        shr     $ASM_CALLER_SHIFT, %ecx
        add     .Lcallers(%rip), %rax
        add     .Lcallers(%rip), %rcx
        cmpb    $0, B(ALLOWANCES)(%rax)
        je      5f
        mov     %fs:B(OWN_LOG), %rax
        cmpb    $ASM_CALLER_SLEDDED, (%rcx)
        jne     3f
        unless_untimed 5f
        take_slot
        mov     %rdx, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        movabs  $WIDE(HEAD), %rdx
        add     %rsp, %rdx
        mov     %rdx, LOG_SPILL(%rax, %rcx)
1:      mov     SAVED_RDX, %rdx
        cmp     LOG_LIMIT(%rax), %rcx
        jae     4f
        mov     SAVED_RCX, %rcx
2:      mov     SAVED_RAX, %rax
        ret

3:      cmpb    $ASM_CALLER_FRAMED, (%rcx)
        jne     5f
        unless_untimed 5f
        take_slot 3 /* with its own step, and the place of its caller's frame */
        add     %rax, %rcx
        mov     %edx, %edx
        bts     $33, %rdx
        mov     %rdx, LOG_SPILL + EVENT_DETAIL(%rcx)
        lea     8 + ASM_LOGGED_STEP(%rsp), %rdx
        mov     %rdx, LOG_SPILL + EVENT_BYTES(%rcx)
        mov     8(%rsp), %rdx
        mov     %rdx, LOG_SPILL + EVENT_BYTES + EVENT_DETAIL(%rcx)
        lea     ASM_LOGGED_STEP(%rbp), %rdx
        mov     %rdx, LOG_SPILL + 2 * EVENT_BYTES(%rcx)
        movq    $0, LOG_SPILL + 2 * EVENT_BYTES + EVENT_DETAIL(%rcx)
        movabs  $WIDE(HEAD), %rdx
        lea     ASM_LOGGED_FAR_ENTRY - ASM_LOGGED_ENTRY(%rsp, %rdx), %rdx
        mov     %rdx, LOG_SPILL(%rcx)
        sub     %rax, %rcx
        jmp     1b

4:      log_is_full probe_stub
5:      mov     %edx, %eax
6:      mov     SAVED_RCX, %rcx
        mov     SAVED_RDX, %rdx
        probe_to_hook probe_stub
        .p2align 3
.Lcallers:
        .quad   WIDE(CALLERS)
        end_stub probe_stub

/* Before a jump straight to a function with sleds. */
        stub    tail_stub
        if_bystander 1f
        mov     %rax, SAVED_RAX
        mov     %rcx, SAVED_RCX
        mov     %fs:B(OWN_LOG), %rax
        lea     8(%rsp), %rcx
        cmp     LOG_FLOOR(%rax), %rcx
        jb      3f
        cmp     LOG_CEILING(%rax), %rcx
        jae     3f
        mov     %rdx, SAVED_RDX
        lea     ASM_LOGGED_TAIL(%rcx), %rdx
        take_slot
        movq    $ASM_TAIL_SLEDDED, LOG_SPILL + EVENT_DETAIL(%rax, %rcx)
        mov     %rdx, LOG_SPILL(%rax, %rcx)
        mov     SAVED_RDX, %rdx
        cmp     LOG_LIMIT(%rax), %rcx
        jae     2f
        mov     SAVED_RCX, %rcx
        mov     SAVED_RAX, %rax
1:      ret
2:      log_is_full tail_stub
3:      mov     SAVED_RCX, %rcx
        jmp     *.Lhook_tail_stub(%rip)
        end_stub tail_stub

        .section .note.GNU-stack, "", @progbits
