#include "tools/weir/output.hpp"

#include <cstdio>

#include "base/json.hpp"
#include "base/messages.hpp"

namespace weir::cli {

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void print_json(const Value& value) { print(to_json(value, JsonStyle::pretty) + '\n'); }

bool print_if_json(const Arguments& arguments, const Value& value) {
  if (arguments.has("--json")) print_json(value);
  return arguments.has("--json");
}

void say(std::string_view message) { std::fprintf(stderr, "weir: %s\n", printable(message).c_str()); }

void report(const Error& error) {
  const bool has_place = !error.file.empty() && error.where.line != 0;
  std::fprintf(stderr, "%s%s\n", has_place ? "" : "weir: ", error.text().c_str());
}

void report_warnings(std::span<const Error> warnings, std::string_view file) {
  for (const Error& warning : warnings) {
    report({fmt::format("warning: {}", warning.message), warning.fault, warning.where, std::string{file}});
  }
}

}  // namespace weir::cli
