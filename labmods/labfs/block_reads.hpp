// Fills a read's room from a file's blocks, while other operations go on.
#pragma once

#include "operation.hpp"

namespace weir::labfs {

/// Construct it while the file system's mutex is still held. The requests for the first MiB are then ahead of every
/// later change, so the read sees a write whole or not at all.
class BlockReads {
 public:
  BlockReads(FileSystem& system, Next next, const FollowUp& wanted);

  /// Yields 0, or a negated errno.
  [[nodiscard]] TaskGroup::Wait all_ended() { return readers_.all_ended(); }

 private:
  Task<int64_t> read_some();
  /// Null once the file has changed.
  [[nodiscard]] const Node* unchanged_node() const;

  FileSystem& system_;
  Next next_;
  FollowUp rest_;
  TaskGroup readers_;
};

}  // namespace weir::labfs
