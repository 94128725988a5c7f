// Keeps the stack's shared cache true to the file system, so that callers can read without a request.
#pragma once

#include <weir/cached_files.hpp>
#include <weir/shared_cache_writer.hpp>
#include <weir/stack_environment.hpp>

#include "kernel_state.hpp"
#include "volume.hpp"

namespace weir::labfs {

/// Nothing that an operation has changed is published before its batch is committed.
class Publisher {
 public:
  Publisher(StackEnvironment& environment, const Volume& volume, const KernelState& kernel)
      : environment_{environment}, volume_{volume}, kernel_{kernel} {}

  // What a request has read.

  void publish(const Node& node);
  /// `child` is 0 for a name that is missing.
  void publish_name(const Node& directory, std::string_view name, uint64_t child);
  void publish_listing(const Node& directory);
  void publish_block(const Node& node, uint64_t block, std::span<const std::byte> value);
  /// Whether the data of such a request is worth its room. Only a caller that may map the cache can put data in it,
  /// since the data is taken from memory that the caller can change.
  [[nodiscard]] bool takes_data(const Request& request, const Node& node) const;
  /// Nothing if the cache lacks the block. The value lasts until the cache is next changed.
  [[nodiscard]] std::optional<std::span<const std::byte>> find_block(const Node& node, uint64_t block) const;

  // What the current operation changes.

  void note_name(const Node& directory, std::string_view name, uint64_t child);
  /// `value` is the whole block, of which only `written` differs. Both must last until the commit.
  void note_block(const Node& node, uint64_t block, std::span<const std::byte> value,
                  std::span<const std::byte> written, bool is_kept);
  /// Before the node loses blocks.
  void note_dropped_blocks(const Node& node);
  void hide(uint64_t node);
  void before_commit(std::span<Node* const> changed);
  void after_commit(std::span<Node* const> changed);
  void end_operation();

  void clear();

 private:
  struct ChangedName {
    uint64_t directory;
    std::string name;
    uint64_t child;
  };
  struct ChangedBlock {
    CacheKey key;
    std::span<const std::byte> value;
    std::span<const std::byte> written;
    bool is_kept;
  };
  struct DroppedBlocks {
    uint64_t contents;
    uint64_t count;
  };

  /// Written blocks make the cache grow only while there is credit, which reads that miss earn. So a large copy, which
  /// nobody reads, does not pay for the memory.
  static constexpr size_t first_write_credit = (16_MiB).count;
  static constexpr size_t most_write_credit = (256_MiB).count;
  static constexpr size_t credit_for_a_miss = 4;

  bool pays_for(const SharedCacheWriter& writer, const CacheKey& key, size_t size);
  [[nodiscard]] SharedCacheWriter* cache() const { return environment_.shared_cache(Kind::file); }

  StackEnvironment& environment_;
  const Volume& volume_;
  const KernelState& kernel_;
  size_t write_credit_ = first_write_credit;
  std::vector<ChangedName> names_;
  std::vector<ChangedBlock> blocks_;
  std::vector<DroppedBlocks> dropped_;
};

}  // namespace weir::labfs
