#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <limits>
#include <memory>

#include "base/messages.hpp"
#include "tools/weir/report/json.hpp"
#include "tools/weir/report/json_rows.hpp"
#include "tools/weir/report/keys.hpp"

namespace weir::cli::reports {
namespace {

Failure wrong_value(const Value& value, std::string_view key, std::string_view wanted) {
  std::string found = value.type == Value::Type::text ? in_quotes(value.text) : value.text.substr(0, 40);
  if (value.is_null()) found = "null";
  if (value.is_list()) found = "a list";
  if (value.is_map()) found = "an object";
  return bad_input(value.where, "the report is damaged: {} has {} where {} belongs", in_quotes(key), found, wanted);
}

template <class Number>
bool parse_whole_text(const std::string& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size();
}

/// `key` is for messages: the value's own, or that of the list which holds the value.
template <class T>
Result<> read_value(const Value& value, std::string_view key, T& into) {
  if constexpr (std::is_same_v<T, double>) {
    // The bound keeps sums finite.
    if (value.type != Value::Type::number || !parse_whole_text(value.text, into) || into < 0 || into > 0x1p64) {
      return wrong_value(value, key, "a number from 0 to 2^64");
    }
    into = std::abs(into);
  } else if constexpr (std::is_integral_v<T>) {
    if (value.type == Value::Type::number && parse_whole_text(value.text, into)) return {};
    // Tools that hold numbers as doubles write 4096.0 or 1e+17.
    constexpr int bits = std::numeric_limits<T>::digits;
    double number = 0;
    if (!read_value(value, key, number) || number != std::floor(number) || number >= std::ldexp(1.0, bits)) {
      return wrong_value(value, key, fmt::format("a whole number from 0 to 2^{} - 1", bits));
    }
    into = static_cast<T>(number);
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (value.type != Value::Type::text) return wrong_value(value, key, "a string");
    if (value.text.find('\0') != std::string::npos) return wrong_value(value, key, "a string with no NUL");
    into = value.text;
  } else if constexpr (requires { into.emplace_back(); }) {
    if (!value.is_list()) return wrong_value(value, key, "a list");
    for (const Value& item : value.items) WEIR_TRY(read_value(item, key, into.emplace_back()));
  } else {
    if (!value.is_map()) return wrong_value(value, key, "an object");
    Result<> status;
    for_each_key(into, [&](const char* name, auto& member, Presence presence) {
      if (!status) return;
      if (const Value* found = value.find(name)) {
        status = read_value(*found, name, member);
      } else if (presence == Presence::required) {
        status = bad_input(value.where, "the report is damaged: an object in \"{}\" lacks \"{}\"", key, name);
      }
    });
    return status;
  }
  return {};
}

Result<> check_version(const Value& root) {
  const Value* given = root.is_map() ? root.find("version") : nullptr;
  if (given == nullptr) return bad_input(root.where, "this is not a report of `weir profile`: it has no \"version\"");
  uint64_t version = 0;
  WEIR_TRY(read_value(*given, "version", version));
  if (version > saved_version) {
    return bad_input(given->where, "the report has version {}, and this Weir reads version {}; use a later Weir",
                     version, saved_version);
  }
  return version == saved_version ? Result<>{} : wrong_value(*given, "version", "1");
}

Result<> check_lists(const Value& root) {
  for (const std::string_view key : {"files", "directories", "processes", "calls", "timeline"}) {
    const Value* list = root.find(key);
    if (list != nullptr && !list->is_list()) return wrong_value(*list, key, "a list");
    if (list == nullptr && key != "timeline") {
      return bad_input(root.where, "this is not a report of `weir profile`: it has no \"{}\"", key);
    }
  }
  return {};
}

/// A tool that rewrote the file may have sorted its lists otherwise.
void restore_order(Report& report) {
  std::ranges::stable_sort(report.directories, {}, &Directory::path);
  std::ranges::stable_sort(report.timeline, {}, &Sample::seconds);
  for (Call& call : report.calls) {
    std::ranges::stable_sort(call.latencies, {}, &Bucket::most);
    std::ranges::stable_sort(call.sizes, {}, &Bucket::most);
  }
}

Result<Report> read_open_report(std::FILE* file) {
  Report report;
  const auto files = std::make_shared<std::deque<File>>();
  // The version may come last, and a later version explains rows that do not read. So their error waits.
  Result<> rows;
  const Value root = WEIR_TRY(parse_json_rows(file, [&](std::string_view list, const Value& item) {
    if (!rows) return true;
    if (list == "files") rows = read_value(item, list, files->emplace_back());
    if (list == "directories") rows = read_value(item, list, report.directories.emplace_back());
    if (list == "processes") rows = read_value(item, list, report.processes.emplace_back());
    if (list == "calls") rows = read_value(item, list, report.calls.emplace_back());
    if (list == "timeline") rows = read_value(item, list, report.timeline.emplace_back());
    return list != "command" && list != "options" && list != "remote_mounts";
  }));
  WEIR_TRY(check_version(root));
  WEIR_TRY(check_lists(root));
  WEIR_TRY(rows);
  WEIR_TRY(read_value(root, "", report));
  restore_order(report);
  if (root.find("total") == nullptr) {
    for (const File& each : *files) report.total += each;
    for (const Directory& each : report.directories) report.total += each.own;
  }
  report.for_each_file = [files](const std::function<void(const File&)>& visit) {
    for (const File& each : *files) visit(each);
  };
  return report;
}

}  // namespace

Result<Report> read_report(const std::string& file) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream{std::fopen(file.c_str(), "re"), std::fclose};
  Result<Report> report = stream ? read_open_report(stream.get()) : system_failure("cannot read the file");
  if (!report) report.error().file = file;
  return report;
}

}  // namespace weir::cli::reports
