#include <fmt/core.h>
#include <langinfo.h>
#include <sys/ioctl.h>

#include <clocale>
#include <cmath>
#include <deque>
#include <thread>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "tools/weir/live/rates.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/profile/live_profile.hpp"
#include "tools/weir/statistics_table.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

constexpr size_t history_length = 16;
constexpr size_t most_processes = 5;

std::string latency_text(const Value& rates, std::string_view key) {
  const double seconds = number_at(rates, key);
  if (seconds == 0) return "-";
  if (seconds < 1e-3) return fmt::format("{:.{}f}us", seconds * 1e6, seconds < 1e-5 ? 1 : 0);
  return seconds < 1 ? fmt::format("{:.{}f}ms", seconds * 1e3, seconds < 1e-2 ? 1 : 0)
                     : fmt::format("{:.1f}s", seconds);
}

bool has_unicode() {
  std::setlocale(LC_CTYPE, "");
  return std::string_view{::nl_langinfo(CODESET)} == "UTF-8";
}

class Screen {
 public:
  /// Leaves out the least busy channels if there are more than fit in `height` lines.
  std::string draw(const Value& rates, size_t height) {
    const std::vector<Value>& stacks = items_at(rates, "stacks");
    if (stacks.empty()) return "no stack that you may use is mounted\n";
    earlier_ = std::exchange(history_, {});
    const std::string counters = counters_table(field_of(rates, "stacks"));
    const std::string processes = (counters.empty() ? "" : '\n' + counters) + processes_table(stacks);
    const auto reserved = static_cast<size_t>(std::ranges::count(processes, '\n')) + 2;
    const size_t room = std::max<size_t>((height - std::min(height, reserved)) / stacks.size(), 3) - 2;
    Table table{1};
    table.add({"STACK, CHANNEL", "READ", "WRITTEN", "LIMIT", "USED", "CALLS/S", "WAITING", "P50", "P99", "HISTORY"});
    for (const Value& stack : stacks) {
      const std::string& mount = text_at(stack, "mount");
      table.add(row(mount, mount, stack));
      const std::span channels{items_at(stack, "channels")};
      for (const Value& channel : channels.first(std::min(room, channels.size()))) {
        const std::string& name = text_at(channel, "name");
        table.add(row("  " + name, mount + '\0' + name, channel));
      }
      if (channels.size() > room) table.add({fmt::format("  and {} more", channels.size() - room)});
    }
    return table.text() + processes;
  }

 private:
  std::vector<std::string> row(const std::string& title, const std::string& key, const Value& rates) {
    const double read = number_at(rates, "read_bytes_per_second");
    const double written = number_at(rates, "write_bytes_per_second");
    const auto limit = nearest_limit(field_of(rates, "limits"), rates);
    return {
        title,
        rate_text(read),
        rate_text(written),
        limit ? limit->first : "-",
        limit ? fmt::format("{:.0f}%", limit->second * 100) : "-",
        fmt::format("{:.0f}", number_at(rates, "data_calls_per_second") + number_at(rates, "meta_calls_per_second")),
        fmt::format("{:.1f}", number_at(rates, "waiting")),
        latency_text(rates, "p50_seconds"),
        latency_text(rates, "p99_seconds"),
        sparkline(key, read + written)};
  }

  std::string sparkline(const std::string& key, double rate) {
    static constexpr std::array blocks{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static constexpr std::array letters{"_", ".", ",", "-", "=", "+", "*", "#"};
    std::deque<double>& history = history_[key] = earlier_[key];
    history.push_back(rate);
    if (history.size() > history_length) history.pop_front();
    const double peak = std::max(1.0, std::ranges::max(history));
    std::string line;
    for (const double each : history) {
      line += (has_unicode_ ? blocks : letters).at(static_cast<size_t>(std::ceil(each / peak * 7)));
    }
    return line;
  }

  static std::string processes_table(const std::vector<Value>& stacks) {
    std::vector<std::pair<const Value*, const Value*>> all;
    for (const Value& stack : stacks) {
      for (const Value& process : items_at(stack, "processes")) all.emplace_back(&stack, &process);
    }
    if (all.empty()) return {};
    std::ranges::stable_sort(all, std::greater{},
                             [](auto each) { return number_at(*each.second, "bytes_per_second"); });
    Table table{4};
    table.add({"PID", "PROGRAM", "STACK", "CHANNEL", "RATE", "CALLS/S"});
    for (const auto& [stack, process] : std::span{all}.first(std::min(all.size(), most_processes))) {
      table.add({text_at(*process, "pid"), text_at(*process, "program"), text_at(*stack, "mount"),
                 text_at(*process, "channel"), rate_text(number_at(*process, "bytes_per_second")),
                 fmt::format("{:.0f}", number_at(*process, "calls_per_second"))});
    }
    return '\n' + table.text();
  }

  bool has_unicode_ = has_unicode();
  std::map<std::string, std::deque<double>> history_;
  std::map<std::string, std::deque<double>> earlier_;
};

/// Draws over the last frame, and changes no mode of the terminal, so any signal may end the command.
void show_on_terminal(const std::function<std::string(size_t height)>& draw) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  const size_t width = size.ws_col > 0 ? size.ws_col : SIZE_MAX;
  std::string frame = "\033[H";
  size_t column = 0;
  for (const char letter : draw(size.ws_row > 0 ? size.ws_row : 24)) {
    if ((static_cast<uint8_t>(letter) & 0xc0U) != 0x80) ++column;
    if (letter == '\n') frame += "\033[K";
    if (letter == '\n') column = 0;
    if (column < width) frame += letter;
  }
  print(frame + "\033[J");
}

Result<int> top(const Arguments& arguments) {
  const Duration interval = WEIR_TRY(arguments.value_or<Duration>("--interval", 1s));
  const uint64_t count = WEIR_TRY(arguments.value_or<uint64_t>("--count", UINT64_MAX));
  if (interval < 10ms || interval > 10s) return bad_input({}, "--interval: it runs from 10ms to 10s");
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  std::optional<LiveProfile> by;
  if (const auto word = arguments.value("--by")) by.emplace(WEIR_TRY(parse_option<Grouping>("--by", *word)), interval);
  const Value params = target.stack ? Value::map({{"stack", *target.stack}}) : Value{};
  const auto look = [&] { return by ? by->next_frame(target) : target.client.call("activity", params); };
  Value before = WEIR_TRY(look());
  Screen screen;
  for (uint64_t frame = 0; frame < count && std::fflush(stdout) == 0; ++frame) {
    std::this_thread::sleep_for(interval);
    Result<Value> after = look();
    if (!after) {
      // The daemon may have been restarted.
      target = WEIR_TRY(find_target(arguments.value("NAME")));
      after = WEIR_TRY(look());
    }
    const Value rates = by ? *after : rates_between(before, *after);
    before = std::move(*after);
    const auto draw = [&](size_t height) { return by ? by->draw(rates, height) : screen.draw(rates, height); };
    if (arguments.has("--json")) {
      print(to_json(rates) + '\n');
    } else if (::isatty(STDOUT_FILENO) != 0) {
      show_on_terminal(draw);
    } else {
      print((frame == 0 ? "" : "\n") + draw(SIZE_MAX));
    }
  }
  if (by) by->leave(target);
  return 0;
}

const Registration registration{{
    .name = "top",
    .summary = "Watch each channel's rate, limit, waiting and latency, and the busiest processes",
    .example = "weir top\nweir top --by directory\nweir top fs::/data --count 1 --json",
    .options = {{"--by", "WHAT", "Show time, bytes and calls by file, directory, process, user or job", false,
                 "file directory process user job"},
                {"--interval", "TIME", "Between frames; by default 1s"},
                {"--count", "N", "Stop after this many frames"},
                {"--json", nullptr, "Print each frame as a line of JSON"}},
    .operands = {{"NAME", target_help, Operand::Count::optional}},
    .run = top,
}};

}  // namespace
}  // namespace weir::cli
