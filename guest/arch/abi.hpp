// What the interposer's wrappers need to know of the processor's calling convention and of its glibc.
#pragma once

/// The oldest symbol version of glibc on this processor. symbol_versions.map has the later ones.
#define WEIR_FIRST_GLIBC "GLIBC_2.2.5"

/// Exports `name` as a wrapper that leaves no stack frame. It calls `before` with the address of the first three
/// arguments, which that may change, and then jumps to the function that `before` returns.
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
