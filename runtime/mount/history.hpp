// Who has used which stack, and when, in bounded memory. It reads no clock and no shared memory.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "base/function_ref.hpp"
#include "guest/shared/usage.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

/// By counter::Index.
struct Usage : std::array<uint64_t, counter::count> {
  Usage& operator+=(const Usage& other) {
    for (size_t index = 0; index < size(); ++index) (*this)[index] += other[index];
    return *this;
  }
  [[nodiscard]] bool is_zero() const { return *this == Usage{}; }
  /// For ranking: a call counts as 4 KiB, and a second of waiting as 1 MB.
  [[nodiscard]] double weight() const;
};

/// Outlasts its stack.
struct RecordedStack {
  std::string mount;
  Allowed allowed;
};

struct Consumer {
  std::shared_ptr<const RecordedStack> stack;
  /// Empty for the sum of a stack's smallest consumers.
  std::string channel{};
  /// None if the caller is not known.
  std::optional<uint32_t> user{};
  std::string job{};
  std::string program{};

  friend auto operator<=>(const Consumer&, const Consumer&) = default;
};

using Consumption = std::map<Consumer, Usage>;

class History {
 public:
  /// All of `usage` happened between `first` and `last`.
  struct Row {
    std::shared_ptr<const Consumer> consumer;
    Usage usage;
    Instant first;
    Instant last;
  };

  /// A row moves on to the next tier when it is older than `kept`, or earlier if its tier has too many.
  struct Tier {
    Duration interval;
    Duration kept;
  };
  static constexpr std::array<Tier, 3> tiers{{{1s, 15min}, {10s, 3h}, {5min, 7 * 24h}}};
  static constexpr size_t most_rows_in_a_tier = 32768;
  /// Each stack may have one more, for the sum of the rest.
  static constexpr size_t most_rows_in_an_interval = 256;
  static constexpr size_t most_bytes = size_t{16} << 20U;

  explicit History(Instant start) : start_{start}, complete_since_{start} {}
  History(const History&) = delete;

  void add(const Consumption& consumption, Instant first, Instant last);
  /// Visits the rows that overlap the time between `since` and `until`.
  void each_row(Instant since, Instant until, FunctionRef<void(const Row& row)> visit) const;

  [[nodiscard]] Instant start() const { return start_; }
  /// Later than `start` once something has been dropped.
  [[nodiscard]] Instant complete_since() const { return complete_since_; }
  [[nodiscard]] size_t bytes_used() const;

 private:
  struct Interval {
    int64_t number;
    std::vector<Row> rows;
  };
  struct Intervals : std::deque<Interval> {
    size_t row_count = 0;
  };

  std::shared_ptr<const Consumer> shared(const Consumer& consumer);
  void append(size_t tier, std::vector<Row> rows, Instant time);
  void fold_smallest(std::vector<Row>& rows);
  void retire_oldest(size_t tier);

  Instant start_;
  Instant complete_since_;
  /// Each name is stored once, for as long as a row has it. Declared before the rows, which remove their names.
  std::map<Consumer, std::weak_ptr<const Consumer>> consumers_;
  size_t consumer_bytes_ = 0;
  std::array<Intervals, tiers.size()> intervals_;
};

}  // namespace weir
