#include "tools/weir/live/change.hpp"

#include <ctime>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Result<Value> options_in(const std::vector<std::string>& words) {
  Value options = Value::map();
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return bad_input({}, "{} is not KEY=VALUE, such as rate=20MiB/s", in_quotes(word));
    }
    const std::string text = word.substr(equals + 1);
    Result<Value> value = text.empty() ? Value{} : Value{text};
    if (text.starts_with('[') || text.starts_with('{')) value = parse_yaml(text);
    if (!value) return bad_input({}, "{}: {}", word.substr(0, equals), value.error().message);
    options.set(word.substr(0, equals), std::move(*value));
  }
  return options;
}

std::string local_time_text(const Value& seconds) {
  const std::time_t time = std::stoll(seconds.text);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%a %H:%M", ::localtime_r(&time, &parts));
  return text.data();
}

}  // namespace

void report_answer_warnings(const Value& answer) {
  for (const Value& warning : items_at(answer, "warnings")) {
    std::fprintf(stderr, "%s%s\n", warning.text.starts_with("warning") ? "weir: " : "",
                 printable(warning.text).c_str());
  }
}

Result<int> change_module(const Arguments& arguments, const char* method, Value params) {
  params.add("options", WEIR_TRY(options_in(arguments.values("KEY=VALUE"))));
  Target target = WEIR_TRY(find_target(arguments.value("NAME")));
  params.add("stack", WEIR_TRY(target.stack_with_module(*arguments.value("ID"))));
  params.add("module", *arguments.value("ID"));
  if (const auto version = arguments.value(version_option.name)) params.add("version", *version);
  const Value answer = WEIR_TRY(target.client.call(method, params));
  report_answer_warnings(answer);
  if (const Value* until = answer.find("until")) {
    say(fmt::format("this holds until the timetable's next slot, at {}", local_time_text(*until)));
  }
  if (const Value* owner = answer.find("overlay")) {
    say(fmt::format("the controller {} is in charge, and what it sets comes first", in_quotes(owner->text)));
  }
  print_if_json(arguments, answer);
  return 0;
}

}  // namespace weir::cli
