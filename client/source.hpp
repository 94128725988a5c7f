// Where a stack comes from: a daemon, or a runtime that this process hosts.
#pragma once

#include <atomic>
#include <filesystem>
#include <weir/module.hpp>

#include "base/stack_facts.hpp"
#include "guest/door/ring_client.hpp"

namespace weir::native {

/// Of one stack. Any thread may call it.
class Source {
 public:
  virtual ~Source() = default;
  virtual Result<OpenedQueue> open_queue(uint32_t depth, Bytes buffers) = 0;
  virtual Result<Descriptor> open_pipe(uint64_t queue) = 0;
  virtual Result<Descriptor> open_segment(SegmentName::Part part) = 0;
  virtual Result<Descriptor> open_liveness_directory() = 0;
  /// Makes the stack answer other processes at `directory`, as a daemon's does already.
  virtual Result<> share() { return {}; }
  virtual void after_fork_in_child() {}
  /// Whether a blocking call needs no queue, since the calling thread can run the stack's modules itself.
  [[nodiscard]] virtual bool has_port() const { return false; }
  /// Only if it `has_port`. Sends the request as the calling thread's, and waits for its result.
  virtual int64_t call(Request& /*request*/, Waiter& /*waiter*/) { return -ENOSYS; }

  /// True of a hosted stack until it is shared.
  std::atomic<bool> ends_at_fork = false;
  /// The runtime's.
  std::filesystem::path directory;
  StackFacts facts;
  std::atomic<Duration> timeout = default_timeout;
};

Result<std::shared_ptr<Source>> daemon_source(const std::filesystem::path& directory, const std::string& name);
/// As `daemon_source`, for a stack whose facts are known.
std::shared_ptr<Source> source_at(const std::filesystem::path& directory, StackFacts facts);

/// How the name of a hosted runtime's directory begins.
inline constexpr std::string_view host_directory_prefix = "weir-host-";

// These two need the runtime, and are defined in host/.
Result<std::shared_ptr<Source>> hosted_source(const std::string& file);
Result<const ModuleType*> find_type(const std::string& module_type);

}  // namespace weir::native
