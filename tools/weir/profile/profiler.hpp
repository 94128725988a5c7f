// What `weir profile` adds to a run.
#pragma once

#include "tools/weir/profile/summary.hpp"
#include "tools/weir/profile/trace.hpp"
#include "tools/weir/report/outputs.hpp"
#include "tools/weir/run/run.hpp"

namespace weir::cli {

class Profiler final : public RunWatcher {
 public:
  /// Checks the outputs, so that one that cannot be written is not discovered hours later.
  static Result<Profiler> create(const Arguments& arguments);

  Result<Plan> plan(const std::string& mount) override;
  Result<> start(const std::filesystem::path& runtime_directory) override;
  [[nodiscard]] Duration interval() const override { return Timeline::interval; }
  void tick() override;
  Result<> finish(bool may_have_started, const Value& statistics) override;

 private:
  Profiler(const Arguments& arguments, reports::Outputs outputs)
      : arguments_{&arguments}, outputs_{std::move(outputs)} {}
  [[nodiscard]] double elapsed_seconds() const;

  const Arguments* arguments_;
  reports::Outputs outputs_;
  std::optional<Trace> trace_;
  std::optional<ProfileMemory> memory_;
  Timeline timeline_;
  Instant began_{};
};

/// Prints the report to standard error, and writes it to the outputs.
Result<> show_report(const reports::Report& report, const reports::Outputs& outputs);

}  // namespace weir::cli
