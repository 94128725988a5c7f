// See guest/arch/abi.hpp.
#pragma once

#define WEIR_FIRST_GLIBC "GLIBC_2.17"
#define WEIR_HAS_EARLY_GLIBC 0

// `hint 34` is BTI C, and a guarded function takes a jump only through x16 or x17.
#define WEIR_WRAP_BY_JUMP(name, before)                                                      \
  asm(".pushsection .text; .p2align 2; .globl " #name "; .type " #name ", %function; " #name \
      ":\n"                                                                                  \
      ".cfi_startproc; hint 34\n"                                                            \
      "stp x0, x1, [sp, -32]!; .cfi_adjust_cfa_offset 32\n"                                  \
      "stp x2, x30, [sp, 16]; .cfi_rel_offset x30, 24\n"                                     \
      "mov x0, sp; bl " #before                                                              \
      "\n"                                                                                   \
      "mov x16, x0\n"                                                                        \
      "ldp x2, x30, [sp, 16]; .cfi_restore x30\n"                                            \
      "ldp x0, x1, [sp], 32; .cfi_adjust_cfa_offset -32\n"                                   \
      "br x16\n"                                                                             \
      ".cfi_endproc; .size " #name ", . - " #name "; .popsection")
