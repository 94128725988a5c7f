// Stays beside a command, when there is something to report afterwards, and is as little in its way as can be.
#pragma once

#include <functional>
#include <weir/result.hpp>
#include <weir/units.hpp>

namespace weir::cli {

/// Runs `start`, which execs or returns an exit status, in a child. Passes on the signals that it has not had itself,
/// reaps whatever else ends meanwhile, as process 1 must, and returns the child's wait status. Calls `tick`, if there
/// is one, every `interval`.
Result<int> supervise(std::string_view interposer, const std::function<int()>& start,
                      const std::function<void()>& tick = {}, Duration interval = {});

/// The exit status that stands for `wait_status`. If that is a fatal signal, this process dies of it where it can.
int end_like(int wait_status);

}  // namespace weir::cli
