// Functions whose first bytes are awkward to replace. It prints a digest of what they compute.
#include <execinfo.h>

#include "prelude.h"

asm(R"(
.macro fn name, align=16, at=0
  .balign \align, 0xcc
  .fill \at, 1, 0xcc
  .globl \name
  .type \name, @function
\name:
.endm
.macro end name
  .size \name, . - \name
.endm
.text
fn loads;            mov table+8(%rip), %rax; ret;                          end loads
fn compares;         cmpl $7, table(%rip); sete %al; movzbl %al, %eax; ret; end compares
fn branches;         test %edi, %edi; jne 1f; mov $3, %eax; ret; 1: mov $4, %eax; ret; end branches
fn jumps;            jmp loads;                                             end jumps
fn jumps_by_table;   jmp *table+16(%rip);                                   end jumps_by_table
fn padded;           ret;                                                   end padded
fn without_size;     lea 1(%rdi), %rax; ret
fn calls
  .cfi_startproc; push %rax; .cfi_adjust_cfa_offset 8
  call callee; pop %rcx; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc;      end calls
fn calls_by_table
  .cfi_startproc; push %rax; .cfi_adjust_cfa_offset 8
  call *table+24(%rip); pop %rcx; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc; end calls_by_table
fn calls_early;      push %rax; call *%rdi; pop %rcx; ret;                  end calls_early
fn loops_inside;     xor %eax, %eax; 1: add %edi, %eax; dec %edi; jnz 1b; ret; end loops_inside
fn loops_to_start;   sub $1, %rdi; jnz loops_to_start; mov $9, %eax; ret;   end loops_to_start
fn switches
  xor %eax, %eax
2:inc %eax; dec %edi; setz %cl; movzbl %cl, %ecx
  lea cases(%rip), %rdx; movslq (%rdx, %rcx, 4), %rcx; add %rdx, %rcx; jmp *%rcx
3:ret;                                                                      end switches
fn entered_twice;    inc %edi; 4: lea 5(%rdi), %eax; ret;                   end entered_twice
fn enters_another;   mov $40, %edi; jmp 4b;                                 end enters_another
fn sets_flags
  mov %rdi, -8(%rsp); mov $77, %r11d; mov $5, %eax; cmp $1, %edi; jmp reads_flags; end sets_flags
fn reads_flags;      adc -8(%rsp), %rax; add %r11, %rax; ret;               end reads_flags
fn across_lines, 64, 61;  lea 2(%rdi), %rax; ret;                           end across_lines
fn last_in_line, 64, 63;  push %rbx; lea 3(%rdi), %rax; pop %rbx; ret;      end last_in_line
fn cramped;          xor %eax, %eax; ret;                                   end cramped
fn neighbour, 1;     mov $6, %eax; ret;                                     end neighbour
.globl alias; .type alias, @function; .set alias, neighbour
.section .rodata; .balign 4
cases: .long 2b - cases, 3b - cases
.data; .balign 8
table: .quad 7, 11, loads, callee
.text
)");

extern "C" {
typedef long function(long);
function loads, compares, branches, jumps, jumps_by_table, padded, without_size, calls,
    calls_by_table, calls_early, loops_inside, loops_to_start, switches, entered_twice,
    enters_another, sets_flags, across_lines, last_in_line, cramped, alias;
}

FN long callee(long x) {
  void *frames[16];
  if (x == 2)
    throw x;
  return backtrace(frames, 16);
}

FN long plain(long) { return 8; }

int main() {
  unsigned long digest = 0;
  for (long x = 1; x <= 3; x++) {
    for (function *one :
         (function *[]){loads, compares, branches, jumps, jumps_by_table, without_size, calls,
                        calls_by_table, loops_inside, loops_to_start, switches, entered_twice,
                        enters_another, sets_flags, across_lines, last_in_line, cramped, alias}) {
      try {
        digest = digest * 31 + one(x);
      } catch (long) {
        digest++;
      }
    }
    digest += branches(0) + sets_flags(0) + calls_early((long)plain);
    padded(0);
  }
  printf("%lu\n", digest);
}
