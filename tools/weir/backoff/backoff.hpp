// `weir run --latency` and `--yield`: watches the storage from the parent process, and sets the command's rate.
#pragma once

#include "base/rpc_client.hpp"
#include "tools/weir/backoff/probed_file_system.hpp"
#include "tools/weir/backoff/watched_disks.hpp"

namespace weir::cli {

class Backoff {
 public:
  static constexpr Duration interval = controller::Yielder::interval;

  /// Before the command starts. `runtime` is the directory of the run's private runtime.
  static Result<std::unique_ptr<Backoff>> start(const Arguments& arguments, const RunScope& scope, std::string runtime);

  void tick();
  /// Says what held.
  void finish();
  void add_to(Value& statistics) const;

 private:
  /// The command's counters.
  struct Use {
    double bytes = 0;
    double writes = 0;
    double syncs = 0;
    double data_calls = 0;
    double metadata_calls = 0;
    double wait_seconds = 0;
  };

  Backoff(const BackoffOptions& options, const RunScope& scope, std::string runtime);

  Result<> add_named(const std::string& path, ProbedFileSystem::Origin origin);
  void look_at_files(Instant now);
  Result<Value> call(std::string_view method, Value params);
  /// Since the last call.
  Use collect();

  BackoffOptions options_;
  std::string runtime_;
  std::string stack_;
  std::optional<control::Client> client_;
  UsedFiles files_;
  /// Only under --yield.
  std::optional<WatchedDisks> disks_;
  std::map<dev_t, ProbedFileSystem> probed_;
  bool probes_what_is_seen_ = true;
  bool has_warned_ = false;
  Instant began_at_ = std::chrono::steady_clock::now();
  Instant ticked_at_ = began_at_;
  Instant looked_at_{};
  /// When the command last made a call, and when it did so after a pause.
  Instant busy_at_{};
  Instant busy_since_{};
  Use totals_;
  double rate_;
  double seconds_held_back_ = 0;
};

}  // namespace weir::cli
