// All that has been asked of a mounted stack. What is in force follows from these settings and the time.
#pragma once

#include "runtime/plan/plan.hpp"

namespace weir {

/// The two clocks at one moment: a time to live runs on `steady`, and timetables on `wall`.
struct Moment {
  Instant steady{};
  std::time_t wall = 0;

  static Moment now();
};

/// When something next falls due, by each clock.
struct Due {
  Instant steady = Instant::max();
  std::time_t wall = never;

  [[nodiscard]] bool has_come(const Moment& now) const { return steady <= now.steady || wall <= now.wall; }
  void no_later_than(const Due& other) { *this = {std::min(steady, other.steady), std::min(wall, other.wall)}; }
  friend bool operator==(const Due&, const Due&) = default;
};

/// What a controller lays over a stack's own settings. A null member leaves that part as it is.
struct Overlay {
  std::string owner;
  Instant ends{};
  Value rules{};
  Value limits{};
  Value channels{};
  Value schedule{};
  /// The channels whose every call is timed, and those whose write-back is paced.
  std::vector<std::string> timed{};
  std::vector<std::string> write_back{};
};

/// A module that stands at the front of a stack for a while, as `weir top --by` asks for.
struct TemporaryModule {
  Value module;
  Instant ends{};
};

/// A rate that was set by hand, and that overrides a timetable until its next slot.
struct Override {
  std::string module;
  OptionPath path;
  std::string rate;
  std::time_t until = 0;
};

struct Settings {
  /// Goes up with each change of the stack's own settings.
  uint64_t version = 1;
  uint64_t highest_term = 0;
  /// The stack's own file in its normal form, as JSON: a tree of ten thousand rules would be ten times the size.
  std::string document{};
  /// When each rule that has a time to live expires, by its rule_key.
  std::map<std::string, Instant> rule_expiries{};
  std::vector<Override> overrides{};
  /// By channel: the number of waiting requests past which it is reported.
  std::map<std::string, uint64_t> queue_sizes{};
  std::optional<Overlay> overlay{};
  std::optional<TemporaryModule> temporary{};
  /// The channels that the last overlay with rules fed. They keep their counters until another one comes.
  std::vector<std::string> overlay_channels{};
  /// The last Plan::fallback, so that a controller's rounds need not plan it again.
  std::shared_ptr<const Plan> fallback{};

  /// Lays the overrides, the overlay and the temporary module over the stack's own document.
  [[nodiscard]] Result<> lay_over(Value& own) const;
  /// The document that will be in force when the overlay has ended.
  [[nodiscard]] Result<Value> without_overlay() const;
};

}  // namespace weir
