// Where in a stack's state each module and channel lives, and the shape that tells clients so.
#pragma once

#include <deque>

#include "runtime/plan/plan.hpp"

namespace weir {

struct Block {
  uint32_t offset = 0;
  uint32_t size = 0;
};

/// Hands out the blocks of a stack's state. A change works on a copy, and keeps it only if the whole change succeeds.
class Arena {
 public:
  explicit Arena(uint32_t reserved) : end_{aligned(reserved)} {}

  Block allocate(uint32_t size) {
    if (size == 0) return {};
    Block block{end_, aligned(size)};
    if (std::deque<uint32_t>& free = free_by_size_[block.size]; free.empty()) {
      end_ += block.size;
    } else {
      block.offset = free.front();
      free.pop_front();
      reused_.push_back(block);
    }
    return block;
  }

  /// A stopped client may still touch the block once. So it is reused last, and only for a block of the same size.
  void release(Block block) {
    if (block.size != 0) free_by_size_[block.size].push_back(block.offset);
  }

  /// The blocks handed out since the last call that must be zeroed.
  std::vector<Block> take_reused() { return std::exchange(reused_, {}); }
  [[nodiscard]] uint32_t end() const { return end_; }
  /// No new block will lie before `offset`, unless it has been released.
  void skip_to(uint32_t offset) { end_ = std::max(end_, aligned(offset)); }

  /// The offsets of the free blocks, by size.
  [[nodiscard]] const std::map<uint32_t, std::deque<uint32_t>>& free_blocks() const { return free_by_size_; }

 private:
  static constexpr uint32_t cache_line = 64;
  static constexpr uint32_t aligned(uint32_t size) { return (size + cache_line - 1) / cache_line * cache_line; }

  uint32_t end_;
  std::map<uint32_t, std::deque<uint32_t>> free_by_size_;
  std::vector<Block> reused_;
};

class Placement {
 public:
  /// Makes room for `plan`. Modules that keep their id and type, and all channels, stay where they are.
  void fit(const Plan& plan);
  /// Makes room for the table of CallerUsage, which only a daemon reads.
  void fit_usage_table();

  /// The shape of the plan that was fitted last, except for the members that name the stack and its epoch.
  [[nodiscard]] Result<std::vector<std::byte>> shape_of(const Plan& plan) const;

  [[nodiscard]] bool has_room_for(ChannelId channel) const {
    return counters_.contains(static_cast<uint32_t>(channel) / channels_per_chunk);
  }
  /// All the memory of one channel.
  [[nodiscard]] std::vector<Block> blocks_of(ChannelId channel) const;
  std::vector<Block> take_reused() { return arena_.take_reused(); }
  [[nodiscard]] uint32_t state_size() const { return arena_.end(); }
  void skip_to(uint32_t offset) { arena_.skip_to(offset); }

  /// Converts to and from the form in which a journal keeps it.
  [[nodiscard]] Value record() const;
  static Result<Placement> from_record(const Value& record);

 private:
  /// By chunk number.
  using Chunks = std::map<uint32_t, Block>;

  struct ModulePlace {
    Block shared;
    uint32_t channel_stride = 0;
    Chunks chunks;
  };

  static std::string key_of(const PlannedModule& module);
  /// Where the module with this index keeps its state once the stack has fallen back.
  static std::string fallback_key_of(const Plan& plan, size_t index);
  Slice<ShapeModule> append_fallback(std::vector<std::byte>& bytes, const Shape& shape, const Plan& plan) const;

  Arena arena_{sizeof(StateHeader)};
  Chunks counters_;
  Block made_channels_;
  Block usage_table_;
  std::map<std::string, ModulePlace> modules_;
};

}  // namespace weir
