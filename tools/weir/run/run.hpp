// Running a program through stacks, for `weir run` and `weir profile`.
#pragma once

#include <filesystem>

#include "runtime/plan/plan.hpp"
#include "tools/weir/command.hpp"

namespace weir::cli {

/// Watches a run through a stack of its own, and reports at the end.
class RunWatcher {
 public:
  virtual Result<Plan> plan(const std::string& mount) = 0;
  /// Once the stacks are mounted, and before the program starts.
  virtual Result<> start(const std::filesystem::path& runtime_directory) = 0;
  /// Between ticks.
  [[nodiscard]] virtual Duration interval() const = 0;
  virtual void tick() = 0;
  /// False if the exit status may mean that the program could not be started. `statistics` are those of the run's
  /// stacks, or null.
  virtual Result<> finish(bool may_have_started, const Value& statistics) = 0;

 protected:
  ~RunWatcher() = default;
};

/// The options, operands and statuses of such a command.
Command command_that_runs();
Result<int> run_program(const Arguments& arguments, RunWatcher* watcher = nullptr);

}  // namespace weir::cli
