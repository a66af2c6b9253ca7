/* What sleds call while deepprof is not there, for programs to link: nothing.
 *
 * With these, XRay's events need none of its runtime, and gcc's entries none of the C library's.
 * deepprof knows them by their section, even in a stripped file. */
        .section deepprof_idle, "ax", %progbits
        .irp    name, __fentry__, __xray_CustomEvent, __xray_TypedEvent
        .weak   \name
        .hidden \name
        .type   \name, %function
\name:
        .endr
        .cfi_startproc
        ret
        .cfi_endproc

/* It is only ever called directly, so it leaves a program fit for control-flow protection. */
        .section .note.gnu.property, "a", %note
        .p2align 3
        .long   4, 16, 5
        .asciz  "GNU"
#ifdef __x86_64__
        .long   0xc0000002, 4, 3, 0
#else
        .long   0xc0000000, 4, 3, 0
#endif

        .section .note.GNU-stack, "", %progbits
