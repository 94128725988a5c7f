// What the interposer's wrappers need to know of the processor's calling convention and of its glibc.
//
// WEIR_FIRST_GLIBC is the oldest symbol version of glibc on this processor; symbol_versions.map has the later ones.
// WEIR_HAS_EARLY_GLIBC says whether that is older than 2.17, so that realpath, nftw, posix_spawn and lio_listio have a
// first version that behaves otherwise.
//
// WEIR_WRAP_BY_JUMP(name, before) exports `name` as a wrapper that leaves no stack frame. It calls `before` with the
// address of the first three arguments, which that may change, and then jumps to the function that `before` returns.
#pragma once

#ifdef __x86_64__
#include "guest/arch/x86_64/abi.hpp"
#else
#include "guest/arch/aarch64/abi.hpp"
#endif
