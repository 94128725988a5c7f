#include <fmt/core.h>
#include <langinfo.h>
#include <sys/ioctl.h>

#include <clocale>
#include <cmath>
#include <deque>
#include <thread>
#include <weir/options.hpp>
#include <weir/text.hpp>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "tools/weir/command.hpp"
#include "tools/weir/live/rates.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

constexpr size_t history_length = 16;
constexpr size_t most_processes = 5;

std::string formatted(const char* format, double number) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), format, number);
  return text.data();
}

std::string latency_text(const Value& rates, std::string_view key) {
  const double seconds = number_at(rates, key);
  if (seconds == 0) return "-";
  if (seconds < 1e-3) return formatted(seconds < 1e-5 ? "%.1fus" : "%.0fus", seconds * 1e6);
  return seconds < 1 ? formatted(seconds < 1e-2 ? "%.1fms" : "%.0fms", seconds * 1e3) : formatted("%.1fs", seconds);
}

bool has_unicode() {
  std::setlocale(LC_CTYPE, "");
  return std::string_view{::nl_langinfo(CODESET)} == "UTF-8";
}

class Screen {
 public:
  /// Leaves out the least busy channels if there are more than fit in `height` lines.
  std::string draw(const Value& rates, size_t height) {
    const std::vector<Value>& stacks = field_of(rates, "stacks").items;
    if (stacks.empty()) return "no stack that you may use is mounted\n";
    earlier_ = std::exchange(history_, {});
    const std::string processes = processes_table(stacks);
    const auto reserved = static_cast<size_t>(std::ranges::count(processes, '\n')) + 2;
    const size_t room = std::max<size_t>((height - std::min(height, reserved)) / stacks.size(), 3) - 2;
    Table table{1};
    table.add({"STACK, CHANNEL", "READ", "WRITTEN", "LIMIT", "USED", "CALLS/S", "WAITING", "P50", "P99", "HISTORY"});
    for (const Value& stack : stacks) {
      const std::string& mount = field_of(stack, "mount").text;
      table.add(row(mount, mount, stack));
      const std::span channels{field_of(stack, "channels").items};
      for (const Value& channel : channels.first(std::min(room, channels.size()))) {
        const std::string& name = field_of(channel, "name").text;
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
    return {title,
            rate_text(read),
            rate_text(written),
            limit ? limit->first : "-",
            limit ? formatted("%.0f%%", limit->second * 100) : "-",
            formatted("%.0f", number_at(rates, "data_calls_per_second") + number_at(rates, "meta_calls_per_second")),
            formatted("%.1f", number_at(rates, "waiting")),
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
      for (const Value& process : field_of(stack, "processes").items) all.emplace_back(&stack, &process);
    }
    if (all.empty()) return {};
    std::ranges::stable_sort(all, std::greater{},
                             [](auto each) { return number_at(*each.second, "bytes_per_second"); });
    Table table{4};
    table.add({"PID", "PROGRAM", "STACK", "CHANNEL", "RATE", "CALLS/S"});
    for (const auto& [stack, process] : std::span{all}.first(std::min(all.size(), most_processes))) {
      table.add({field_of(*process, "pid").text, field_of(*process, "program").text, field_of(*stack, "mount").text,
                 field_of(*process, "channel").text, rate_text(number_at(*process, "bytes_per_second")),
                 formatted("%.0f", number_at(*process, "calls_per_second"))});
    }
    return '\n' + table.text();
  }

  bool has_unicode_ = has_unicode();
  std::map<std::string, std::deque<double>> history_;
  std::map<std::string, std::deque<double>> earlier_;
};

/// Draws over the last frame, and changes no mode of the terminal, so any signal may end the command.
void show_on_terminal(Screen& screen, const Value& rates) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  const size_t width = size.ws_col > 0 ? size.ws_col : SIZE_MAX;
  std::string frame = "\033[H";
  size_t column = 0;
  for (const char letter : screen.draw(rates, size.ws_row > 0 ? size.ws_row : 24)) {
    if ((static_cast<uint8_t>(letter) & 0xc0U) != 0x80) ++column;
    if (letter == '\n') frame += "\033[K";
    if (letter == '\n') column = 0;
    if (column < width) frame += letter;
  }
  print(frame + "\033[J");
}

template <class T>
Result<T> option_or(const Arguments& arguments, const char* name, T otherwise) {
  if (!arguments.has(name)) return otherwise;
  Value value{*arguments.value(name)};
  value.key = name;
  Warnings none;
  return Codec<T>::read(value, none);
}

Result<int> top(const Arguments& arguments) {
  const Duration interval = WEIR_TRY(option_or<Duration>(arguments, "--interval", 1s));
  const uint64_t count = WEIR_TRY(option_or<uint64_t>(arguments, "--count", UINT64_MAX));
  if (interval < 10ms || interval > 10s) return bad_input({}, "--interval: it runs from 10ms to 10s");
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  const Value params = target.stack ? Value::map({{"stack", *target.stack}}) : Value{};
  Value before = WEIR_TRY(target.client.call("activity", params));
  Screen screen;
  for (uint64_t frame = 0; frame < count && std::fflush(stdout) == 0; ++frame) {
    std::this_thread::sleep_for(interval);
    Result<Value> after = target.client.call("activity", params);
    if (!after) {
      // The daemon may have been restarted.
      target = WEIR_TRY(find_target(arguments.value("NAME")));
      after = WEIR_TRY(target.client.call("activity", params));
    }
    const Value rates = rates_between(before, *after);
    before = std::move(*after);
    if (arguments.has("--json")) {
      print(to_json(rates) + '\n');
    } else if (::isatty(STDOUT_FILENO) != 0) {
      show_on_terminal(screen, rates);
    } else {
      print((frame == 0 ? "" : "\n") + screen.draw(rates, SIZE_MAX));
    }
  }
  return 0;
}

const Registration registration{{
    .name = "top",
    .summary = "Watch each channel's rate, limit, waiting and latency, and the busiest processes",
    .example = "weir top\nweir top fs::/data --count 1 --json",
    .options = {{"--interval", "TIME", "Between frames; by default 1s"},
                {"--count", "N", "Stop after this many frames"},
                {"--json", nullptr, "Print each frame as a line of JSON"}},
    .operands = {{"NAME", target_help, Operand::Count::optional}},
    .run = top,
}};

}  // namespace
}  // namespace weir::cli
