// A stack's counters, read from memory that clients write.
#pragma once

#include "runtime/mount/mounted_stack.hpp"

namespace weir {

/// Copies before it measures, since a client may be writing.
template <size_t size>
std::string text_in(const std::array<char, size>& letters) {
  const std::array<char, size> copy = letters;
  return {copy.data(), ::strnlen(copy.data(), size)};
}

struct ChannelTotals {
  uint64_t read_bytes = 0;
  uint64_t write_bytes = 0;
  uint64_t read_ops = 0;
  uint64_t write_ops = 0;
  uint64_t sync_ops = 0;
  uint64_t meta_ops = 0;
  Duration waited{};

  /// Stays the same only while the channel does nothing.
  [[nodiscard]] uint64_t progress() const {
    return read_ops + write_ops + sync_ops + meta_ops + read_bytes + write_bytes +
           static_cast<uint64_t>(waited.count());
  }
};

ChannelTotals totals_of(const StackView& stack, ChannelId channel);

/// Named channels and those that `per` rules have made: `default` first, and the rest by name.
std::vector<std::pair<std::string, ChannelId>> all_channels(const MountedStack& stack);

/// Whether the channel, or the one that it was made from, is only kept for its counters: see Plan::kept_channels.
bool is_kept(const MountedStack& stack, ChannelId channel);

Value statistics_of_channel(const StackView& stack, const std::string& name, ChannelId channel);

/// `{"mount", "channels": [...]}`.
Value statistics_of(const MountedStack& stack);

}  // namespace weir
