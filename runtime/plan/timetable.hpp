// A rate that depends on the local time: "08:00 10MiB/s, 18:00 unlimited, sat-sun 08:00 unlimited".
#pragma once

#include <ctime>
#include <weir/options.hpp>

namespace weir {

/// Seconds on the wall clock. Unlike time(), it never lags behind a timer that has just fired.
std::time_t wall_time();

class Timetable {
 public:
  enum class Unit : uint8_t { bytes, calls };

  /// Whether `text` is meant as a timetable. No single rate has a colon.
  static bool looks_like(std::string_view text) { return text.find(':') != std::string_view::npos; }
  static Result<Timetable> parse(std::string_view text, Unit unit);

  /// The rate of the slot that began last, by the local clock.
  [[nodiscard]] const std::string& rate_at(std::time_t time) const;
  /// When another slot comes into force.
  [[nodiscard]] std::time_t next_slot(std::time_t time) const;
  /// The normal form.
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  using Slots = std::map<long, std::string>;
  [[nodiscard]] Slots::const_iterator slot_at(std::time_t time) const;

  Slots slots_;  ///< By the second of the week in which each begins.
  std::string text_;
};

/// The keys that lead to an option within its module.
using OptionPath = std::vector<std::string>;

struct TimedOption {
  OptionPath path;
  Timetable timetable;
};

/// Replaces each timetable among a module's `options` by its rate at `time`, and says where they were.
Result<std::vector<TimedOption>> resolve_timetables(Value& options, const OptionInfo& info, std::time_t time);

/// The option at `path`, which is made if it is missing.
Value& option_at(Value& options, const OptionPath& path);

}  // namespace weir
