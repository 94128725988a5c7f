// Starts a program so that it is governed too, or says that it will not be.
#pragma once

#include <optional>

#include "client/guest/environment.hpp"
#include "client/guest/runtimes.hpp"
#include "runtime/base/function_ref.hpp"

namespace weir::guest {

struct Program {
  int directory = AT_FDCWD;
  const char* path = nullptr;
  bool is_searched_for = false;
};

/// Calls `start` with the environment that the program needs, and returns what that does: 0, or an errno.
/// Returns nothing, having said why, if `--strict` forbids the program.
std::optional<int> launch(const Runtimes& runtimes, const Heritage& heritage, Program program, char* const* environment,
                          FunctionRef<int(char* const*)> start);

/// Names `program` in a warning, once for each run, and in the statistics. False if `--strict` forbids it.
bool tolerate_ungoverned(const Runtimes& runtimes, std::string_view program, std::string_view obstacle);

}  // namespace weir::guest
