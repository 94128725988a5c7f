// Starts a program so that it is governed too, or says that it will not be.
#pragma once

#include <optional>

#include "base/function_ref.hpp"
#include "guest/attach/environment.hpp"
#include "guest/attach/program.hpp"
#include "guest/attach/runtimes.hpp"

namespace weir::guest {

/// How a program is reached.
enum class Door : uint8_t { interposer, filter, none };

/// The door for a program under `interception`. For `none`, `obstacle` says why. It does not ask the kernel whether a
/// filter can be installed.
Door choose_door(Inspection& inspection, Interception interception, const Inheritance& inheritance,
                 MessageText& obstacle);

/// Starts the program with `environment`, and returns 0 or an errno. If `launcher` is not null, it starts that instead,
/// with the same arguments.
using Start = FunctionRef<int(const char* launcher, char* const* environment)>;

/// Calls `start` with the environment that the program needs, and returns its result. If `--strict` forbids the
/// program, it prints why and returns nothing.
std::optional<int> launch(const Runtimes& runtimes, const Inheritance& inheritance, Program program,
                          char* const* environment, Start start);

/// Names `program` in a warning, once for each run, and in the statistics. False if `--strict` forbids it.
bool tolerate_ungoverned(
    const Runtimes& runtimes, std::string_view program, std::string_view obstacle,
    FunctionRef<void(std::string_view)> tell = [](std::string_view message) { say(message); });

}  // namespace weir::guest
