/* Gathers the runtime's code for libdeepprof.a, so that deepprof can tell it from the program's. */
SECTIONS {
  deepprof_code 0 : { *(.text .text.*) }
  deepprof_off_the_clock 0 : { *(deepprof_off_the_clock) }
  /DISCARD/ : { *(deepprof_bootstrap) }
}
