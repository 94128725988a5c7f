#include "tools/weir/statistics_table.hpp"

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

double figure(const Value& channel, std::string_view key) {
  return std::strtod(field_of(channel, key).text.c_str(), nullptr);
}

std::string seconds_text(double seconds) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.2f s", seconds);
  return text.data();
}

std::string channels_table(const Value& stacks) {
  if (stacks.items.empty()) return {};
  Table table{2};
  table.add({"STACK", "CHANNEL", "READ", "WRITTEN", "READS", "WRITES", "META", "WAITED"});
  for (const Value& stack : stacks.items) {
    for (const Value& channel : field_of(stack, "channels").items) {
      table.add({field_of(stack, "mount").text, field_of(channel, "name").text,
                 rounded_bytes(figure(channel, "read_bytes")), rounded_bytes(figure(channel, "write_bytes")),
                 field_of(channel, "read_ops").text, field_of(channel, "write_ops").text,
                 field_of(channel, "meta_ops").text, seconds_text(figure(channel, "wait_seconds"))});
    }
  }
  return table.text();
}

std::string ungoverned_table(const Value& programs) {
  if (programs.items.empty()) return {};
  Table table{2};
  table.add({"NOT GOVERNED", "REASON", "TIMES"});
  for (const Value& program : programs.items) {
    table.add({field_of(program, "program").text, field_of(program, "reason").text, field_of(program, "count").text});
  }
  return table.text();
}

std::string unseen_table(const Value& statistics) {
  if (figure(statistics, "ungoverned_bytes") + figure(statistics, "paced_bytes") == 0) return {};
  Table table{1};
  table.add({"UNSEEN", "READ", "WRITTEN", "CHARGED BY PACING"});
  table.add({"ungoverned bytes", rounded_bytes(figure(statistics, "ungoverned_read_bytes")),
             rounded_bytes(figure(statistics, "ungoverned_write_bytes")),
             rounded_bytes(figure(statistics, "paced_bytes"))});
  return table.text();
}

std::string workers_table(const Value& workers) {
  if (workers.items.empty()) return {};
  const auto percent = [](const Value& loaded) {
    return std::to_string(std::lround(figure(loaded, "load") * 100)) + '%';
  };
  Table table{4};
  table.add({"WORKER", "STATE", "QUEUE OF", "KIND", "LOAD", "MESSAGES"});
  for (const Value& worker : workers.items) {
    table.add({field_of(worker, "id").text, field_of(worker, "is_parked").text == "true" ? "parked" : "working", "", "",
               percent(worker), ""});
    for (const Value& queue : field_of(worker, "queues").items) {
      table.add({"", "", field_of(queue, "program").text + '[' + field_of(queue, "pid").text + ']',
                 field_of(queue, "is_heavy").text == "true" ? "heavy" : "light", percent(queue),
                 field_of(queue, "messages").text});
    }
  }
  return table.text();
}

}  // namespace

std::string statistics_table(const Value& statistics) {
  std::string text;
  for (const std::string& table :
       {channels_table(field_of(statistics, "stacks")), workers_table(field_of(statistics, "workers")),
        ungoverned_table(field_of(statistics, "ungoverned")), unseen_table(statistics)}) {
    text += (text.empty() || table.empty() ? "" : "\n") + table;
  }
  return text;
}

}  // namespace weir::cli
