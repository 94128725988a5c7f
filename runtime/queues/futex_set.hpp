// Sleeping on several words at once.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>
#include <weir/units.hpp>

namespace weir {

/// A client's word is in its own segment, so whatever it does with it, another's wake-up still arrives.
class FutexSet {
 public:
  /// How many words one thread can sleep on: 128, or 1 before Linux 5.16 and where futex_waitv is forbidden.
  static size_t capacity();

  void clear() { entries_.clear(); }
  void add(const std::atomic<uint32_t>& word, uint32_t seen);
  /// Returns on a wake, after `time`, or at once if a word is not what was seen.
  void wait(Duration time) const;

 private:
  /// The kernel's struct futex_waitv.
  struct Entry {
    uint64_t value;
    const std::atomic<uint32_t>* address;
    uint32_t flags;
    uint32_t reserved;
  };

  std::vector<Entry> entries_;
};

}  // namespace weir
