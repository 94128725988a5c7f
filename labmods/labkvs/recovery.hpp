// Recovery: rebuilds a store's contents from its device.
#pragma once

#include <fmt/core.h>

#include <map>
#include <weir/key_value.hpp>

#include "contents.hpp"

namespace weir::labkvs {

/// 0, or a negated errno: a short read is an error too.
Task<int64_t> read_exactly(Next next, uint64_t offset, std::span<std::byte> room);

/// Writes both copies. The first copy is durable before the second is written.
Task<int64_t> write_superblocks(Next next, Superblock& superblock);

/// Returns the newer copy. With `may_format`, an empty device is formatted first.
Task<Result<Superblock>> find_superblock(Executor& executor, bool may_format, kv::Usage& findings);

/// One pass over the log, from the checkpoint.
class Replay {
 public:
  /// With `steps_over_damage`, unreadable records are counted and skipped instead of failing the replay. `overlaid` is
  /// read as if it were on the device.
  Replay(Executor& executor, const Superblock& superblock, Contents& contents, bool steps_over_damage,
         std::span<const Tail::Unwritten> overlaid)
      : next_{executor},
        superblock_{superblock},
        contents_{contents},
        steps_over_damage_{steps_over_damage},
        overlaid_{overlaid},
        stretch_{superblock.stretch()} {}

  Task<Result<>> run();

  [[nodiscard]] Log::End log_end() const;
  /// Whether the log has the record that was to be written at this position in that epoch.
  [[nodiscard]] bool has_record(uint64_t its_epoch, uint64_t position) const;

  uint64_t end = 0;
  /// The epoch of the last record, and the highest epoch seen anywhere.
  uint32_t epoch = 0;
  uint32_t highest_epoch = 0;
  uint64_t repaired_bits = 0;
  uint64_t lost_stretches = 0;
  CheckpointCursor latest_checkpoint;

 private:
  struct Claim {
    uint32_t segment;
    uint32_t epoch;
  };
  enum class State : uint8_t { whole, repaired, bad_piece, unreadable };

  Task<int64_t> find_segments();
  Task<int64_t> read_first_heads(uint32_t& next_segment);
  Task<int64_t> load(uint64_t position, const Blocks& into);
  Task<int64_t> look_ahead();
  State examine(Head& head);
  void take(const Head& head);
  [[nodiscard]] bool is_sane(const Entry& entry) const;
  [[nodiscard]] std::span<std::byte> rest() const { return stretch_.bytes().subspan(end % superblock_.stretch()); }
  [[nodiscard]] uint64_t place_of(uint64_t position) const;

  Next next_;
  const Superblock& superblock_;
  Contents& contents_;
  bool steps_over_damage_;
  std::span<const Tail::Unwritten> overlaid_;
  Blocks stretch_;
  /// By sequence number.
  std::map<uint64_t, Claim> claims_;
  /// Where each epoch before the last ended.
  std::map<uint64_t, uint64_t> epoch_ends_;
  /// The directories of a batch whose last record has not come yet.
  std::vector<std::byte> batch_;
  /// 0 outside a batch.
  uint64_t batch_start_ = 0;
  /// The furthest position that any record says was durable, and the position of the first record after `end`.
  uint64_t durable_ = 0;
  uint64_t next_record_ = 0;
};

/// `error` is a negated errno.
inline Failure device_failure(const char* action, int64_t error) {
  return fail(fmt::format("labkvs cannot {}: {}", action, std::strerror(static_cast<int>(-error))));
}

}  // namespace weir::labkvs
