// The queued stacks of one call: it asks each for permission, and reports the result to each.
#pragma once

#include "process.hpp"

namespace weir::intercept {

class Grants {
 public:
  Grants() {}  // NOLINT(modernize-use-equals-default): most calls have no queued stack, and clear no memory for one.

  /// Takes over the hold on `stack`.
  void add(guest::MappedStack& stack, Op op, std::string_view path);
  void clear();
  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] bool has_limits() const;
  [[nodiscard]] bool reads_data() const;

  /// Waits for them all. Returns 0, or the errno with which a module has failed the call.
  int obtain(const Caller& caller, Bytes size, Cost due, bool may_be_cancelled, StopCheck stop);
  /// Also waits for the bytes that moved beyond those that were asked for.
  void report(const Caller& caller, int64_t result);

 private:
  struct Entry {
    guest::MappedStack* stack;
    guest::GuestQueue* queue;
    const char* path;
    uint16_t path_length;
    Op op;
  };

  /// The answer of the stack, or 0 if it could give none. A grant leaves the entry its queue.
  int64_t ask(Entry& entry, const Caller& caller, Description description, bool may_be_cancelled);
  void report_all(int64_t result);
  [[nodiscard]] std::span<Entry> entries() { return {entries_.data(), count_}; }

  size_t count_ = 0;
  uint64_t size_;
  uint64_t paid_;
  const guest::GuestQueue* outer_;
  StopCheck stop_;
  std::array<Entry, 2 * guest::max_stacks_of_a_file> entries_;
};

}  // namespace weir::intercept
