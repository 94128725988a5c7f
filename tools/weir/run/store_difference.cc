#include "tools/weir/run/store_difference.hpp"

#include <filesystem>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"

namespace weir::cli {
namespace {

std::string module_types_in(const Value& document) {
  std::string types;
  for (const Value& module : items_at(document, "modules"))
    types += (types.empty() ? "" : ", ") + text_at(module, "type");
  return printable(types);
}

bool is_same_option(const Value& running, const Value& wanted) {
  std::error_code unknown;
  return to_json(running) == to_json(wanted) ||
         (running.text.starts_with('/') && std::filesystem::equivalent(running.text, wanted.text, unknown));
}

std::string option_text(const Value& option) { return option.is_null() ? "unset" : printable(to_json(option)); }

std::string module_difference(const Value& running, const Value& wanted) {
  const bool has_device = running.find("device") != nullptr;
  for (const Value* module : {&running, &wanted}) {
    for (const Value& option : module->items) {
      const std::string& key = option.key;
      if (key == "id" || (has_device && (key == "size" || key == "create"))) continue;
      if (is_same_option(field_of(running, key), field_of(wanted, key))) continue;
      return fmt::format("`{}` of its module {} is {}, not {}", key, in_quotes(text_at(running, "id")),
                         option_text(field_of(running, key)), option_text(field_of(wanted, key)));
    }
  }
  return "";
}

}  // namespace

std::string store_difference(const Value& running, const Value& wanted) {
  if (text_at(running, "mount") != text_at(wanted, "mount")) {
    return fmt::format("it is mounted at {}, not at {}", in_quotes(text_at(running, "mount")),
                       in_quotes(text_at(wanted, "mount")));
  }
  if (module_types_in(running) != module_types_in(wanted))
    return fmt::format("its modules are [{}], not [{}]", module_types_in(running), module_types_in(wanted));
  for (size_t index = 0; const Value& module : items_at(running, "modules")) {
    std::string difference = module_difference(module, items_at(wanted, "modules").at(index++));
    if (!difference.empty()) return difference;
  }
  return "";
}

}  // namespace weir::cli
