// The files of one queue: `queue-ID.rings`, which its client maps; `queue-ID.owner`, which only the runtime can
// read, and which tells a restarted runtime whose queue it is; and `queue-ID.pipe`, if the client asked for one.
#pragma once

#include "base/segment.hpp"
#include "runtime/queues/mapping_guard.hpp"
#include "runtime/queues/queue.hpp"

namespace weir {

struct QueueRecord {
  uint64_t id = 0;
  StackId stack{};
  uint32_t depth = 0;
  uint64_t size = 0;
  Owner owner;
};

class QueueFiles {
 public:
  /// Sets `for_client` to a new descriptor of the segment, which holds a shared lock.
  static Result<std::shared_ptr<QueueFiles>> create(const std::filesystem::path& directory, QueueRecord record,
                                                    bool is_guarded, Descriptor& for_client);
  static Result<std::shared_ptr<QueueFiles>> open(const std::filesystem::path& directory, uint64_t id);
  /// The queues that have any file in `directory`.
  static std::set<uint64_t> ids_in(const std::filesystem::path& directory);
  static bool exist(const std::filesystem::path& directory, uint64_t id);
  static void remove(const std::filesystem::path& directory, uint64_t id);

  QueueFiles(std::filesystem::path directory, QueueRecord record, Segment segment, bool is_guarded);

  [[nodiscard]] const QueueRecord& record() const { return record_; }
  [[nodiscard]] Rings rings() const { return {{segment_.data(), record_.size}, record_.depth}; }
  /// False once the client has unmapped the segment or truncated its file.
  [[nodiscard]] bool has_client() const;
  /// Returns the client's end. The runtime's end is opened separately, so that the client cannot make it block.
  Result<Descriptor> make_pipe();
  [[nodiscard]] int pipe() const { return pipe_.get(); }

 private:
  [[nodiscard]] Descriptor open_pipe() const;

  std::filesystem::path directory_;
  QueueRecord record_;
  Segment segment_;
  std::optional<MappingGuard> guard_;
  Descriptor pipe_;
};

}  // namespace weir
