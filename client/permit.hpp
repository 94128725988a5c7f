// Permission from an inline stack, whose modules run in the caller's thread.
#pragma once

#include "client/mapping.hpp"
#include "client/process.hpp"
#include "client/source.hpp"
#include "client/stop_signal_watcher.hpp"
#include "guest/inline/executor.hpp"

namespace weir::native {

/// One epoch of a stack. Its modules are mapped only if it runs inline.
struct MappedEpoch {
  static Result<std::shared_ptr<const MappedEpoch>> of(Source& source);

  Mapping shape;
  Mapping state;
  StackView view;
};

class InlinePermit final : private Waiter {
 public:
  InlinePermit(Op op, std::string_view path, Bytes size);

  /// Waits for the stack's limits. False if its epoch ends first; what was paid counts in the next.
  bool admit(std::shared_ptr<const MappedEpoch> epoch);
  void report(int64_t result);

 private:
  Instant now() override;
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) override;
  bool is_expedited() override { return stop_.is_requested(true); }

  std::string path_;
  std::string context_;
  ThreadName thread_name_{};
  std::vector<uint32_t> groups_;
  Caller caller_;
  Request request_;
  Charge charge_;
  StopSignalWatcher stop_;
  std::shared_ptr<const MappedEpoch> epoch_;
  InlineTraversal traversal_;
};

}  // namespace weir::native
