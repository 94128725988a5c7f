// Runs a command as a child, for when there is something to report afterwards, and disturbs it as little as possible.
#pragma once

#include <functional>
#include <weir/result.hpp>
#include <weir/units.hpp>

namespace weir::cli {

/// Runs `start`, which execs or returns an exit status, in a child. Forwards the signals that did not reach the child,
/// reaps any other process that ends, as process 1 must, and returns the child's wait status. Calls `tick`, if given,
/// every `interval`.
Result<int> run_as_child(std::string_view interposer, const std::function<int()>& start,
                         const std::function<void()>& tick = {}, Duration interval = {});

/// The exit status that stands for `wait_status`. If that is a fatal signal, this process dies of it where it can.
int exit_like(int wait_status);

}  // namespace weir::cli
