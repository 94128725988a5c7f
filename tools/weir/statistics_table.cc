#include "tools/weir/statistics_table.hpp"

#include <fmt/core.h>
#include <algorithm>

#include <cmath>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

std::string channels_table(const Value& stacks) {
  if (stacks.items.empty()) return {};
  Table table{2};
  table.add({"STACK", "CHANNEL", "READ", "WRITTEN", "READS", "WRITES", "META", "WAITED"});
  for (const Value& stack : stacks.items) {
    for (const Value& channel : items_at(stack, "channels")) {
      table.add({text_at(stack, "mount"), text_at(channel, "name"), rounded_bytes(number_at(channel, "read_bytes")),
                 rounded_bytes(number_at(channel, "write_bytes")), text_at(channel, "read_ops"),
                 text_at(channel, "write_ops"), text_at(channel, "meta_ops"),
                 fmt::format("{:.2f} s", number_at(channel, "wait_seconds"))});
    }
  }
  return table.text();
}

std::string ungoverned_table(const Value& programs) {
  if (programs.items.empty()) return {};
  Table table{2};
  table.add({"NOT GOVERNED", "REASON", "TIMES"});
  for (const Value& program : programs.items) {
    table.add({text_at(program, "program"), text_at(program, "reason"), text_at(program, "count")});
  }
  return table.text();
}

std::string unseen_table(const Value& statistics) {
  if (number_at(statistics, "ungoverned_bytes") + number_at(statistics, "paced_bytes") == 0) return {};
  Table table{1};
  table.add({"UNSEEN", "READ", "WRITTEN", "CHARGED BY PACING"});
  table.add({"ungoverned bytes", rounded_bytes(number_at(statistics, "ungoverned_read_bytes")),
             rounded_bytes(number_at(statistics, "ungoverned_write_bytes")),
             rounded_bytes(number_at(statistics, "paced_bytes"))});
  return table.text();
}

std::string workers_table(const Value& workers) {
  if (workers.items.empty()) return {};
  const auto percent = [](const Value& loaded) {
    return fmt::format("{}%", std::lround(number_at(loaded, "load") * 100));
  };
  Table table{4};
  table.add({"WORKER", "STATE", "QUEUE OF", "KIND", "LOAD", "MESSAGES"});
  for (const Value& worker : workers.items) {
    table.add(
        {text_at(worker, "id"), flag_at(worker, "is_parked") ? "parked" : "working", "", "", percent(worker), ""});
    for (const Value& queue : items_at(worker, "queues")) {
      table.add({"", "", fmt::format("{}[{}]", text_at(queue, "program"), text_at(queue, "pid")),
                 flag_at(queue, "is_heavy") ? "heavy" : "light", percent(queue), text_at(queue, "messages")});
    }
  }
  return table.text();
}

}  // namespace

std::string counters_table(const Value& stacks) {
  std::string text;
  for (const Value& stack : stacks.items) {
    const Value& counters = field_of(stack, "counters");
    if (counters.items.empty()) continue;
    std::vector<std::string> heads{"STACK"};
    std::vector<std::string> cells{text_at(stack, "mount")};
    for (const Value& counter : counters.items) {
      constexpr std::string_view unit = "_bytes";
      const bool is_size = counter.key.ends_with(unit);
      std::string& head = heads.emplace_back(counter.key.substr(0, counter.key.size() - (is_size ? unit.size() : 0)));
      std::ranges::transform(head, head.begin(),
                             [](char letter) { return letter == '_' ? ' ' : std::toupper(letter); });
      cells.push_back(is_size ? rounded_bytes(number_at(counters, counter.key)) : counter.text);
    }
    Table table{1};
    table.add(std::move(heads));
    table.add(std::move(cells));
    text += table.text();
  }
  return text;
}

std::string statistics_table(const Value& statistics) {
  std::string text;
  for (const std::string& table :
       {channels_table(field_of(statistics, "stacks")), counters_table(field_of(statistics, "stacks")),
        workers_table(field_of(statistics, "workers")), ungoverned_table(field_of(statistics, "ungoverned")),
        unseen_table(statistics)}) {
    text += (text.empty() || table.empty() ? "" : "\n") + table;
  }
  return text;
}

}  // namespace weir::cli
