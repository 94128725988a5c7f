#include "tools/weir/history_table.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <span>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

/// Local time, with the date unless it is today's.
std::string time_text(double unix_time) {
  const auto local = [](std::time_t seconds) {
    std::tm parts{};
    ::localtime_r(&seconds, &parts);
    return parts;
  };
  const std::tm time = local(static_cast<std::time_t>(unix_time));
  const std::tm now = local(std::time(nullptr));
  const bool is_today = time.tm_year == now.tm_year && time.tm_yday == now.tm_yday;
  return is_today ? fmt::format("{:%T}", time) : fmt::format("{:%F %T}", time);
}

struct Line {
  const Value* stack;
  const Value* channel;
  /// The channel itself, if callers are not told apart.
  const Value* caller;
};

/// Of all stacks together, those that moved most first.
std::vector<Line> lines_of(const Value& window) {
  std::vector<Line> lines;
  for (const Value& stack : items_at(window, "stacks")) {
    for (const Value& channel : items_at(stack, "channels")) {
      if (channel.find("callers") == nullptr) lines.push_back({&stack, &channel, &channel});
      for (const Value& caller : items_at(channel, "callers")) lines.push_back({&stack, &channel, &caller});
    }
  }
  // The table has no column for syncs, and rounds waits.
  std::erase_if(lines, [](const Line& line) {
    const auto sum = [&](auto... keys) { return (number_at(*line.caller, keys) + ...); };
    return sum("read_bytes", "write_bytes", "read_ops", "write_ops", "meta_ops") == 0 && sum("wait_seconds") < 0.005;
  });
  std::ranges::stable_sort(lines, std::greater{}, [](const Line& line) {
    const Value& sum = *line.caller;
    return std::pair{number_at(sum, "read_bytes") + number_at(sum, "write_bytes"), number_at(sum, "meta_ops")};
  });
  return lines;
}

}  // namespace

std::string history_table(const Value& history, std::string_view by) {
  if (items_at(history, "stacks").empty()) return {};
  const Value* steps = history.find("steps");
  std::vector<std::string> heads{steps != nullptr ? "FROM" : "FIRST", steps != nullptr ? "TO" : "LAST", "STACK",
                                 "CHANNEL"};
  std::vector<std::string_view> parts;
  for (const auto& [part, head] : {std::pair{"user", "USER"}, {"job", "JOB"}, {"program", "PROGRAM"}}) {
    if (!by.empty() && by != part) continue;
    parts.emplace_back(part);
    heads.emplace_back(head);
  }
  Table table{heads.size()};
  heads.insert(heads.end(), {"READ", "WRITTEN", "READS", "WRITES", "META", "WAITED"});
  table.add(std::move(heads));

  for (const Value& window : steps != nullptr ? std::span{steps->items} : std::span{&history, 1}) {
    for (const auto& [stack, channel, caller] : lines_of(window)) {
      const std::string& name = text_at(*channel, "name");
      std::vector cells{time_text(steps != nullptr ? number_at(window, "since") : number_at(*caller, "first")),
                        time_text(steps != nullptr ? number_at(window, "until") : number_at(*caller, "last")),
                        text_at(*stack, "mount"), name.empty() ? "(others)" : name};
      for (const std::string_view part : parts) cells.push_back(caller->find(part) ? text_at(*caller, part) : "-");
      cells.insert(cells.end(),
                   {rounded_bytes(number_at(*caller, "read_bytes")), rounded_bytes(number_at(*caller, "write_bytes")),
                    text_at(*caller, "read_ops"), text_at(*caller, "write_ops"), text_at(*caller, "meta_ops"),
                    fmt::format("{:.2f} s", number_at(*caller, "wait_seconds"))});
      table.add(std::move(cells));
    }
  }
  return table.text();
}

std::vector<std::string> history_remarks(const Value& history) {
  std::vector<std::string> remarks;
  const double until = number_at(history, "until");
  const double recorded_since = number_at(history, "recorded_since");
  const double since = std::max(number_at(history, "since"), recorded_since);
  if (!flag_at(history, "is_complete")) {
    const bool has_dropped = recorded_since > number_at(history, "started");
    remarks.push_back(fmt::format("the record reaches back only to {}, {}", time_text(recorded_since),
                                  has_dropped ? "and what is older has been dropped" : "when the daemon started"));
  }
  if (items_at(history, "stacks").empty() && since < until) {
    remarks.push_back(
        fmt::format("no stack that you may use had any traffic between {} and {}", time_text(since), time_text(until)));
  }

  constexpr double slack = 2;
  const double resolution = number_at(history, "resolution_seconds");
  const auto is_too_short = [&](const Value& window) {
    return std::ranges::any_of(items_at(window, "stacks"), [&](const Value& stack) {
      return std::ranges::any_of(items_at(stack, "channels"), [&](const Value& channel) {
        return number_at(channel, "first") < number_at(window, "since") - slack ||
               number_at(channel, "last") > number_at(window, "until") + slack;
      });
    });
  };
  if (is_too_short(history) || std::ranges::any_of(items_at(history, "steps"), is_too_short)) {
    remarks.push_back(
        fmt::format("the record has this traffic in spans of up to {:.0f} s, and each counts whole, so "
                    "the figures include some from just before or after",
                    resolution));
  }
  return remarks;
}

}  // namespace weir::cli
