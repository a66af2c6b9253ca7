/* The code that deepprof copies into a running process, to start a thread that loads the runtime.
 *
 * A thread is borrowed for one call of pthread_create. It then parks, and deepprof puts its registers
 * back: see borrowing.py. If deepprof has been killed, it does that by itself. It arrives with four
 * words below its red zone: where to go on, its signal mask, a token, and whether a handler would end
 * the system call that it was in. It adds one to the token as it calls pthread_create and one as it
 * parks, and wipes it as it leaves. Nothing here is run in place. */
#include <sys/syscall.h>

#include "offsets.h"

#define RED_ZONE 128
#define SAVED_BYTES (12 * 8)
#define VECTOR_COMPONENTS 0xe7
#define SET_MASK 2
#define ALL_BUT_SETXID 0xfffffffeffffffff /* glibc's setuid has to reach every thread */
#define CLOSE_RANGE 436
#define UNSHARE 2
#define ALLOW_SEALING 2
#define DUPLICATE 0
#define GET_SEALS 1034
#define SEAL_WRITE 8
#define NOW 2
#define INTERRUPTED -4
#define SYSCALL_BYTES 2
#define NAP_NS 1000000
#define LOOKS 5000
#define PARKED_NAPS 1000
#define ERROR_DESCRIPTOR (ASM_LIBRARY_DESCRIPTOR + 2)
#define READ_WRITE 3
#define PRIVATE_ANONYMOUS 0x22
#define STACK_BYTES 65536

/* From the frame pointer. */
#define MASK (SAVED_BYTES + 8)
#define TOKEN (SAVED_BYTES + 16)
#define INTERRUPTIBLE (SAVED_BYTES + 24)
#define SAVED_RAX (SAVED_BYTES - 16)
#define NEW_MASK -40
#define STACK -48
#define ERRNO_AT -56
#define ERRNO -64
#define LOCALS -72

        .section deepprof_bootstrap, "aR"
        .p2align 3
start:
pthread_create_at: .quad 0
dlopen_at:      .quad 0
dlsym_at:       .quad 0
dlerror_at:     .quad 0
errno_location_at: .quad 0
serve_at:       .quad 0
has_xsave:      .long 0
        .long   entry - start, way_back - start, SAVED_BYTES

        .macro  vectors with_xsave, without
        mov     $VECTOR_COMPONENTS, %eax
        xor     %edx, %edx
        cmpb    $0, has_xsave(%rip)
        je      1f
        \with_xsave (%rsp)
        jmp     2f
1:      \without (%rsp)
2:
        .endm

        .macro  system number
        mov     $\number, %eax
        syscall
        .endm

entry:  pushfq
        .irp    register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx, rbp
        push    %\register
        .endr
        mov     %rsp, %rbp
        push    %r12
        push    %r13
        push    %r14
        push    %r15
        lea     LOCALS(%rbp), %rsp
        cld

        /* The new thread inherits the mask, and must take none of the program's signals. */
        movabs  $ALL_BUT_SETXID, %rax
        lea     NEW_MASK(%rbp), %rsi
        mov     %rax, (%rsi)
        call    set_mask

        /* The thread may be on a fiber's small stack. */
        xor     %edi, %edi
        mov     $STACK_BYTES, %esi
        mov     $READ_WRITE, %edx
        mov     $PRIVATE_ANONYMOUS, %r10d
        or      $-1, %r8
        xor     %r9d, %r9d
        system  SYS_mmap
        mov     %rax, STACK(%rbp)
        test    %rax, %rax
        jns     3f
        incq    TOKEN(%rbp)
        jmp     .Lpark
3:      lea     STACK_BYTES - ASM_VECTOR_STATE_BYTES(%rax), %rsp
        vectors xsave64, fxsave64
        call    *errno_location_at(%rip)
        mov     %rax, ERRNO_AT(%rbp)
        mov     (%rax), %eax
        mov     %eax, ERRNO(%rbp)
        lea     LOCALS(%rbp), %rdi
        xor     %esi, %esi
        lea     thread(%rip), %rdx
        xor     %ecx, %ecx
        incq    TOKEN(%rbp)
        call    *pthread_create_at(%rip)
way_back:
        mov     ERRNO_AT(%rbp), %rax
        mov     ERRNO(%rbp), %edx
        mov     %edx, (%rax)
        mov     STACK(%rbp), %rsp
        add     $STACK_BYTES - ASM_VECTOR_STATE_BYTES, %rsp
        vectors xrstor64, fxrstor64
        lea     LOCALS(%rbp), %rsp
        mov     STACK(%rbp), %rdi
        mov     $STACK_BYTES, %esi
        system  SYS_munmap
.Lpark: incq    TOKEN(%rbp)
        call    park
        movq    $0, TOKEN(%rbp)
        cmpq    $0, INTERRUPTIBLE(%rbp)
        je      4f
        xor     %eax, %eax
        lea     MASK(%rbp), %r10
        call    poll
        cmp     $INTERRUPTED, %rax
        jne     4f
        mov     %rax, SAVED_RAX(%rbp)
        addq    $SYSCALL_BYTES, SAVED_BYTES(%rbp)
4:      lea     MASK(%rbp), %rsi
        call    set_mask
        lea     -32(%rbp), %rsp
        .irp    register, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        pop     %\register
        .endr
        popfq
        ret     $24 + RED_ZONE

park:   mov     $PARKED_NAPS, %ebx
1:      call    nap
        dec     %ebx
        jnz     1b
        ret

/* ppoll, unlike nanosleep, leaves alone what the kernel needs to resume the thread's own sleep. */
nap:    mov     $NAP_NS, %eax
        xor     %r10d, %r10d
/* For rax ns, with the mask at r10 if there is one. */
poll:   push    %rax
        push    $0
        xor     %edi, %edi
        xor     %esi, %esi
        mov     %rsp, %rdx
        mov     $8, %r8d
        system  SYS_ppoll
        add     $16, %rsp
        ret

set_mask:
        mov     $SET_MASK, %edi
        xor     %edx, %edx
        mov     $8, %r10d
        system  SYS_rt_sigprocmask
        ret

/* With descriptors of its own, it waits for deepprof to write the runtime to a memfd and seal it. So
 * the process need not be able to see deepprof's files. Unlike the borrowed thread, it can wait for
 * the loader's lock. */
thread: push    %rbx
        mov     serve_at(%rip), %rax
        test    %rax, %rax
        jnz     2f
        xor     %edi, %edi
        mov     $-1, %esi
        mov     $UNSHARE, %edx
        system  CLOSE_RANGE
        test    %eax, %eax
        jnz     3f
        lea     file_name(%rip), %rdi
        mov     $ASM_LIBRARY_DESCRIPTOR, %ebx
        call    make_file
        mov     $LOOKS, %ebx
1:      dec     %ebx
        jz      3f
        call    nap
        mov     $ASM_LIBRARY_DESCRIPTOR, %edi
        mov     $GET_SEALS, %esi
        system  SYS_fcntl
        test    %eax, %eax
        js      3f
        test    $SEAL_WRITE, %al
        jz      1b
        lea     path(%rip), %rdi
        mov     $NOW, %esi
        call    *dlopen_at(%rip)
        test    %rax, %rax
        jz      4f
        mov     %rax, %rdi
        lea     symbol(%rip), %rsi
        call    *dlsym_at(%rip)
2:      pop     %rbx
        xor     %edi, %edi
        jmp     *%rax
        /* deepprof reads the reason in the name of a file, which takes no other system call. */
4:      call    *dlerror_at(%rip)
        mov     %rax, %rdi
        mov     $ERROR_DESCRIPTOR, %ebx
        call    make_file
        call    park
3:      pop     %rbx
        ret

/* With the name at rdi, as descriptor ebx. */
make_file:
        mov     $ALLOW_SEALING, %esi
        system  SYS_memfd_create
        mov     %eax, %edi
        mov     $DUPLICATE, %esi
        mov     %ebx, %edx
        system  SYS_fcntl
        ret

#define TEXT(number) #number
#define PATH(number) "/proc/thread-self/fd/", TEXT(number)
file_name: .asciz "libdeepprof.so"
symbol: .asciz  "deepprof_serve"
path:   .ascii  PATH(ASM_LIBRARY_DESCRIPTOR), "\0"

        .section .note.GNU-stack, "", @progbits
