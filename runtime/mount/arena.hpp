// Hands out the blocks of a stack's state. The bookkeeping is private to the runtime.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <utility>
#include <vector>

namespace weir {

struct Block {
  uint32_t offset = 0;
  uint32_t size = 0;
};

/// A value: a change works on a copy, and keeps it only if the whole change succeeds.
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

  /// A stopped client may still touch the block once. So it is reused last, and only for one of the same size.
  void release(Block block) {
    if (block.size != 0) free_by_size_[block.size].push_back(block.offset);
  }

  /// The blocks handed out since the last call that must be zeroed.
  std::vector<Block> take_reused() { return std::exchange(reused_, {}); }
  [[nodiscard]] uint32_t end() const { return end_; }
  /// Never hands out what lies before `offset` and is not free.
  void skip_to(uint32_t offset) { end_ = std::max(end_, aligned(offset)); }

  [[nodiscard]] std::vector<Block> free_blocks() const {
    std::vector<Block> blocks;
    for (const auto& [size, offsets] : free_by_size_) {
      for (const uint32_t offset : offsets) blocks.push_back({offset, size});
    }
    return blocks;
  }

 private:
  static constexpr uint32_t cache_line = 64;
  static constexpr uint32_t aligned(uint32_t size) { return (size + cache_line - 1) / cache_line * cache_line; }

  uint32_t end_;
  std::map<uint32_t, std::deque<uint32_t>> free_by_size_;
  std::vector<Block> reused_;
};

}  // namespace weir
