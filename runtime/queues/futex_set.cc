#include "runtime/queues/futex_set.hpp"

#include <algorithm>
#include <cerrno>

#include "guest/shared/futex.hpp"

namespace weir {
namespace {

constexpr long futex_waitv_call = 449;
constexpr uint32_t four_bytes = 2;
constexpr size_t most_words = 128;
constexpr Duration longest_wait = 1h;

}  // namespace

size_t FutexSet::capacity() {
  static const bool has_waitv = system_call(futex_waitv_call) == -EINVAL;
  return has_waitv ? most_words : 1;
}

void FutexSet::add(const std::atomic<uint32_t>& word, uint32_t seen) {
  entries_.push_back({seen, &word, four_bytes, 0});
}

void FutexSet::wait(Duration time) const {
  time = std::min(time, longest_wait);
  if (entries_.size() == 1) return futex_wait(*entries_[0].address, static_cast<uint32_t>(entries_[0].value), time);
  const Duration end = std::chrono::steady_clock::now().time_since_epoch() + time;
  const timespec deadline{end / 1s, (end % 1s).count()};
  system_call(futex_waitv_call, entries_.data(), entries_.size(), 0, &deadline, CLOCK_MONOTONIC);
}

}  // namespace weir
