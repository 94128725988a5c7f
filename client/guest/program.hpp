// Tells, before a program starts, whether the interposer will reach it.
#pragma once

#include "client/guest/fixed_text.hpp"

namespace weir::guest {

struct Inspection {
  /// Why the interposer cannot govern it; empty if it can, or if it will not start anyway.
  std::string_view obstacle{};
  /// Its loader would choke on the interposer, which must then be kept out of its environment.
  bool rejects_interposer = false;
  /// It makes its own system calls, which a seccomp filter would see.
  bool bypasses_libc = false;
  /// It is not an x86-64 program, so neither the interposer nor the filter reaches it.
  bool is_foreign = false;
  /// Why exec would give it rights that its parent lacks, which no_new_privs would deny it; or empty.
  std::string_view rights{};
  /// The program, or the interpreter that runs it.
  FixedText<512> culprit{};
};

/// `path` as execveat takes it. Follows `#!` lines.
Inspection inspect_program(int directory, const char* path);

/// Finds `name` as execvp does. False if there is no such program.
bool find_in_path(const char* name, PathText& found);

}  // namespace weir::guest
