// Adds up a window of the History, as the answer to `history`.
#pragma once

#include <functional>

#include "runtime/mount/history.hpp"

namespace weir::control {

enum class Grouping : uint8_t { channel, user, job, program };
constexpr auto option_names(Grouping /*any*/) { return std::array{"channel", "user", "job", "program"}; }

struct HistoryQuery {
  Instant since;
  Instant until;
  std::optional<Duration> step{};
  std::optional<Grouping> by{};
  std::function<bool(const RecordedStack& stack)> shows{};
  /// On the history's clock.
  Instant unix_epoch{};
};

/// JSON. It fails if the answer would be too long.
Result<std::string> history_report(const History& history, const HistoryQuery& query);

}  // namespace weir::control
