#include "runtime/control/history_report.hpp"

#include "base/json.hpp"
#include "base/messages.hpp"
#include "runtime/mount/made_channels.hpp"

namespace weir::control {
namespace {

constexpr size_t most_report_rows = 20'000;

struct Sum {
  Usage usage{};
  Instant first = Instant::max();
  Instant last = Instant::min();

  void add(const History::Row& row) {
    usage += row.usage;
    first = std::min(first, row.first);
    last = std::max(last, row.last);
  }
};

struct CallerKey {
  std::optional<uint32_t> user;
  std::string_view job;
  std::string_view program;

  friend auto operator<=>(const CallerKey&, const CallerKey&) = default;
};

struct ChannelSum : Sum {
  std::map<CallerKey, Sum> callers;
};

/// By stack and channel.
using Sums = std::map<std::string_view, std::map<std::string_view, ChannelSum>>;

template <class Map>
std::vector<const typename Map::value_type*> busiest_first(const Map& sums) {
  std::vector<const typename Map::value_type*> sorted;
  sorted.reserve(sums.size());
  for (const auto& each : sums) sorted.push_back(&each);
  std::ranges::stable_sort(sorted, std::greater{}, [](const auto* each) { return each->second.usage.weight(); });
  return sorted;
}

class Report {
 public:
  explicit Report(const HistoryQuery& query) : query_{query} {}

  void add(const History::Row& row) {
    if (is_too_long() || (query_.shows && !query_.shows(*row.consumer->stack))) return;
    resolution_ = std::max(resolution_, row.last - row.first);
    add_to(whole_, row);
    if (!query_.step) return;
    const Instant middle = std::clamp(row.first + (row.last - row.first) / 2, query_.since, query_.until - 1ns);
    add_to(steps_[(middle - query_.since) / *query_.step], row);
  }

  [[nodiscard]] bool is_too_long() const { return row_count_ > most_report_rows; }

  void write(JsonWriter& json, const History& history) const {
    write_time(json, "since", query_.since);
    write_time(json, "until", query_.until);
    write_time(json, "started", history.start());
    write_time(json, "recorded_since", history.complete_since());
    json.key("is_complete").value(query_.since >= history.complete_since());
    json.key("resolution_seconds").value(std::chrono::round<std::chrono::seconds>(resolution_).count());
    write_stacks(json, whole_);
    if (!query_.step) return;
    json.key("steps").list([&] {
      for (const auto& step : steps_) {
        json.object([&] {
          const Instant since = query_.since + step.first * *query_.step;
          write_time(json, "since", since);
          write_time(json, "until", since + std::min(*query_.step, query_.until - since));
          write_stacks(json, step.second);
        });
      }
    });
  }

 private:
  [[nodiscard]] bool tells_apart(Grouping part) const { return query_.by.value_or(part) == part; }

  void add_to(Sums& sums, const History::Row& row) {
    const Consumer& consumer = *row.consumer;
    ChannelSum& channel = sums[consumer.stack->mount][consumer.channel];
    channel.add(row);
    CallerKey key;
    if (tells_apart(Grouping::user)) key.user = consumer.user;
    if (tells_apart(Grouping::job)) key.job = consumer.job;
    if (tells_apart(Grouping::program)) key.program = consumer.program;
    const auto [place, is_new] = channel.callers.try_emplace(key);
    place->second.add(row);
    row_count_ += is_new ? 1 : 0;
  }

  void write_time(JsonWriter& json, std::string_view key, Instant time) const {
    const auto milliseconds = std::chrono::round<std::chrono::milliseconds>(time - query_.unix_epoch);
    json.key(key).value(static_cast<double>(milliseconds.count()) / 1000);
  }

  void write_sum(JsonWriter& json, const Sum& sum) const {
    using namespace counter;
    for (const auto& [key, index] : {std::pair{"read_bytes", read_bytes},
                                     {"write_bytes", write_bytes},
                                     {"read_ops", read_ops},
                                     {"write_ops", write_ops},
                                     {"sync_ops", sync_ops},
                                     {"meta_ops", meta_ops}}) {
      json.key(key).value(sum.usage[index]);
    }
    json.key("wait_seconds").value(static_cast<double>(sum.usage[wait_ns]) / 1e9);
    write_time(json, "first", sum.first);
    write_time(json, "last", sum.last);
  }

  void write_channel(JsonWriter& json, std::string_view name, const ChannelSum& channel) const {
    json.key("name").text(name);
    write_sum(json, channel);
    if (query_.by == Grouping::channel) return;
    json.key("callers").list([&] {
      for (const auto* caller : busiest_first(channel.callers)) {
        json.object([&] {
          const auto& [user, job, program] = caller->first;
          if (user) json.key("user").text(account_name(Per::user, *user));
          if (!job.empty()) json.key("job").text(job);
          if (!program.empty()) json.key("program").text(program);
          write_sum(json, caller->second);
        });
      }
    });
  }

  void write_stacks(JsonWriter& json, const Sums& sums) const {
    json.key("stacks").list([&] {
      for (const auto& stack : sums) {
        json.object([&] {
          json.key("mount").text(stack.first);
          json.key("channels").list([&] {
            for (const auto* channel : busiest_first(stack.second)) {
              json.object([&] { write_channel(json, channel->first, channel->second); });
            }
          });
        });
      }
    });
  }

  const HistoryQuery& query_;
  Sums whole_;
  std::map<int64_t, Sums> steps_;
  Duration resolution_ = History::tiers.front().interval;
  size_t row_count_ = 0;
};

}  // namespace

Result<std::string> history_report(const History& history, const HistoryQuery& query) {
  Report report{query};
  history.each_row(query.since, query.until, [&](const History::Row& row) { report.add(row); });
  if (report.is_too_long()) {
    return bad_input({},
                     "the answer would have over {} rows; ask for a shorter window, one stack, longer steps, or "
                     "totals by channel",
                     most_report_rows);
  }
  std::string text;
  append_json(text, [&](JsonWriter& json) { json.object([&] { report.write(json, history); }); });
  return text;
}

}  // namespace weir::control
