// The bytes that a run moves past every door, as through mapped files: what /proc/PID/io says, less what was counted.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/rpc_client.hpp"
#include "tools/weir/run/link_text.hpp"

namespace weir::cli {

class UnseenBytes {
 public:
  /// Watches this process's descendants from now on. With `paces`, it charges them for the unseen bytes. Returns null
  /// if /proc cannot be used and `paces` is false.
  static Result<std::unique_ptr<UnseenBytes>> watch(const RuntimeAddress& runtime, const RunScope& scope,
                                                    const guest::Inheritance& inheritance, bool paces);
  UnseenBytes(const UnseenBytes&) = delete;
  UnseenBytes& operator=(const UnseenBytes&) = delete;
  ~UnseenBytes() { stop(); }

  /// When the command has ended: lets paused processes go on, takes a last look, and warns if much was missed.
  void finish();
  void add_to(Value& statistics) const;

 private:
  /// By Op::read and Op::write.
  using Moved = std::array<uint64_t, 2>;

  struct Process {
    Moved moved{};
    /// The largest governed file that the process had mapped at the last sample.
    std::string mapped_file;
    Instant maps_read_at{};
  };

  /// Processes that have moved bytes which may be unseen.
  struct UnseenIo {
    std::vector<pid_t> processes;
    std::string path;
    uint64_t bytes = 0;
  };

  UnseenBytes(RuntimeAddress runtime, RunScope scope) : runtime_{std::move(runtime)}, scope_{std::move(scope)} {}

  void run();
  void stop();
  std::array<UnseenIo, 2> look();
  std::optional<Moved> counted();
  void pace(size_t direction, const UnseenIo& unseen_io);
  /// Records the process's program and libraries, and returns the largest other governed file that it has mapped.
  std::string read_maps(pid_t process);
  [[nodiscard]] bool governs(std::string_view path) const;
  [[nodiscard]] bool governs_everything() const;

  RuntimeAddress runtime_;
  RunScope scope_;
  std::optional<control::Client> client_;
  std::vector<std::string> directories_;
  Descriptor pacer_;
  std::map<pid_t, Process> processes_;
  /// The sizes of the programs and libraries that have been seen mapped, by path.
  std::map<std::string, uint64_t> code_sizes_;
  Moved at_start_{};
  Moved total_{};
  Moved unseen_{};
  uint64_t counted_ = 0;
  uint64_t paced_ = 0;
  bool has_seen_mapping_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace weir::cli
