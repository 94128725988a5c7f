// Where a stack comes from: a daemon, or a runtime that this process hosts.
#pragma once

#include <atomic>
#include <filesystem>

#include "guest/door/ring_client.hpp"
#include "runtime/queues/queue_table.hpp"
#include "runtime/mount/stack_facts.hpp"

namespace weir::native {

/// Of one stack. Any thread may call it.
class Source {
 public:
  virtual ~Source() = default;
  virtual Result<OpenedQueue> open_queue(uint32_t depth, Bytes buffers) = 0;
  virtual Result<Descriptor> open_pipe(uint64_t queue) = 0;
  virtual Result<Descriptor> open_segment(SegmentName::Part part) = 0;
  virtual Result<Descriptor> open_tethers() = 0;

  StackFacts facts;
  std::atomic<Duration> patience = default_patience;
};

Result<std::shared_ptr<Source>> daemon_source(const std::filesystem::path& directory, const std::string& name);
Result<std::shared_ptr<Source>> hosted_source(const std::string& file);

}  // namespace weir::native
