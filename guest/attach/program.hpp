// Tells, before a program starts, whether the interposer will reach it.
#pragma once

#include <fcntl.h>

#include "base/function_ref.hpp"
#include "guest/attach/fixed_text.hpp"

namespace weir::guest {

struct Program {
  /// With `path`, as execveat takes them.
  int directory = AT_FDCWD;
  const char* path = nullptr;
  bool is_searched_for = false;
  char* const* arguments = nullptr;
  /// Where it will start, if posix_spawn is to change the directory first.
  int working_directory = AT_FDCWD;

  [[nodiscard]] int base() const { return directory != AT_FDCWD ? directory : working_directory; }
};

struct Inspection {
  /// Why the interposer cannot govern it; empty if it can, or if it will not start anyway.
  std::string_view obstacle{};
  /// Its loader would choke on the interposer, which must then be kept out of its environment.
  bool rejects_interposer = false;
  /// It makes its own system calls, which a seccomp filter would see.
  bool bypasses_libc = false;
  /// It is not a 64-bit program of this processor, so neither the interposer nor the filter reaches it.
  bool is_foreign = false;
  /// It may be executed but not read, so nothing is known of it but its rights.
  bool is_unreadable = false;
  /// It is ld.so, which runs the program that its arguments name.
  bool is_loader = false;
  /// Why exec would give it rights that its parent lacks, which no_new_privs would deny it; or empty.
  std::string_view rights{};
  /// The program, or the interpreter that runs it.
  FixedText<512> culprit{};
};

/// Follows `#!` lines and the loader's arguments. The program must have been searched for already.
Inspection inspect_program(const Program& program);

/// Whether a program or a library holds Go's runtime.
bool has_go_runtime(const char* path);

/// Puts `name` in each directory of PATH into `candidate`, until that `is_wanted`.
bool search_path(const char* name, PathText& candidate, FunctionRef<bool()> is_wanted);
/// Finds `name` as execvp does. False if there is no such program.
bool find_in_path(const char* name, PathText& found, int working_directory = AT_FDCWD);

bool may_execute(int directory, const char* path);

/// Completes the inspection of such a program. A filter would not help: its supervisor may not look into it either.
void inspect_by_trial(const Program& program, Inspection& inspection);

}  // namespace weir::guest
