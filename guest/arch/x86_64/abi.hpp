// See guest/arch/abi.hpp.
#pragma once

#define WEIR_FIRST_GLIBC "GLIBC_2.2.5"
#define WEIR_HAS_EARLY_GLIBC 1

#define WEIR_WRAP_BY_JUMP(name, before)                                            \
  asm(".pushsection .text; .globl " #name "; .type " #name ", @function; " #name   \
      ":\n"                                                                        \
      ".cfi_startproc; endbr64\n"                                                  \
      "push %rdx; .cfi_adjust_cfa_offset 8; push %rsi; .cfi_adjust_cfa_offset 8\n" \
      "push %rdi; .cfi_adjust_cfa_offset 8\n"                                      \
      "mov %rsp, %rdi; call " #before                                              \
      "\n"                                                                         \
      "pop %rdi; .cfi_adjust_cfa_offset -8; pop %rsi; .cfi_adjust_cfa_offset -8\n" \
      "pop %rdx; .cfi_adjust_cfa_offset -8\n"                                      \
      "jmp *%rax\n"                                                                \
      ".cfi_endproc; .size " #name ", . - " #name "; .popsection")
