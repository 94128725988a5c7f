#include <ctime>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "runtime/control/history_report.hpp"
#include "tools/weir/history_table.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/statistics_table.hpp"

namespace weir::cli {
namespace {

/// A local time. With no date it is the last such time that is not after `latest`.
std::optional<std::time_t> parse_local_time(const std::string& text, std::time_t latest) {
  for (const std::string_view format :
       {"%H:%M", "%H:%M:%S", "%F", "%F %H:%M", "%F %H:%M:%S", "%FT%H:%M", "%FT%H:%M:%S"}) {
    std::tm parts{};
    ::localtime_r(&latest, &parts);
    parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
    const char* end = ::strptime(text.c_str(), std::string{format}.c_str(), &parts);
    if (end == nullptr || *end != '\0') continue;
    parts.tm_isdst = -1;
    std::tm normal = parts;
    const std::time_t time = std::mktime(&normal);
    // Such as 30 February.
    if (normal.tm_mday != parts.tm_mday) return std::nullopt;
    if (format.starts_with("%F") || time <= latest) return std::max<std::time_t>(time, 0);
    --parts.tm_mday;
    return std::mktime(&parts);
  }
  return std::nullopt;
}

/// In the form that `history` takes. The daemon may be in another time zone.
Result<std::string> time_parameter(const char* option, const std::string& text, std::time_t latest) {
  if (text.starts_with('@') || parse_duration(text)) return text;
  if (const auto time = parse_local_time(text, latest)) return fmt::format("@{}", *time);
  return bad_input({}, R"({}: {} is not a time; write how long ago, such as 10m, or 14:30, or "2027-03-01 14:30")",
                   option, in_quotes(text));
}

Result<Value> history_parameters(const Arguments& arguments) {
  constexpr std::time_t day = 86400;
  const std::time_t now = std::time(nullptr);
  const std::string since = *arguments.value("--since");
  Value params = Value::map({{"since", WEIR_TRY(time_parameter("--since", since, now))}});
  if (const auto until = arguments.value("--until")) {
    // In `--since 23:00 --until 01:00`, the end is the first 01:00 after the start.
    const std::optional<std::time_t> start = parse_local_time(since, now);
    params.add("until", WEIR_TRY(time_parameter("--until", *until, start ? *start + day - 1 : now)));
  }
  if (const auto step = arguments.value("--step")) {
    params.add("step", to_text(WEIR_TRY(parse_option<Duration>("--step", *step))));
  }
  if (const auto by = arguments.value("--by")) {
    params.add("by", Codec<control::Grouping>::write(WEIR_TRY(parse_option<control::Grouping>("--by", *by))));
  }
  return params;
}

Result<int> print_history(const Arguments& arguments) {
  Value params = WEIR_TRY(history_parameters(arguments));
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  if (target.stack) params.add("stack", *target.stack);
  const Value answer = WEIR_TRY(target.client.call("history", params));
  if (!print_if_json(arguments, answer)) print(history_table(answer, text_at(params, "by")));
  for (const std::string& remark : history_remarks(answer)) say(remark);
  return 0;
}

Result<int> print_statistics(const Arguments& arguments) {
  if (arguments.has("--since")) return print_history(arguments);
  for (const char* option : {"--until", "--step", "--by"}) {
    if (arguments.has(option)) return bad_input({}, "{} needs --since, as in `weir stats --since 10m`", option);
  }
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  const Value answer =
      WEIR_TRY(target.client.call("stats", target.stack ? Value::map({{"stack", *target.stack}}) : Value{}));
  if (print_if_json(arguments, answer)) return 0;
  if (items_at(answer, "stacks").empty()) say("no stack that you may use is mounted");
  print(statistics_table(answer));
  return 0;
}

const Registration registration{{
    .name = "stats",
    .summary = "Print what each channel has moved and waited, or who used the stacks at an earlier time",
    .example = "weir stats fs::/data --json\nweir stats --since 15m --until 10m",
    .options = {{"--since", "TIME", "Who has used the daemon's stacks since then: 10m, 14:30 or \"2027-03-01 14:30\""},
                {"--until", "TIME", "With --since: the end of the window; by default now"},
                {"--step", "TIME", "With --since: print each step of this length apart"},
                {"--by", "WHAT", "With --since: add up each channel, or its callers by user, job or program", false,
                 "channel user job program"},
                json_option},
    .operands = {{"NAME", target_help, Operand::Count::optional}},
    .run = print_statistics,
}};

}  // namespace
}  // namespace weir::cli
