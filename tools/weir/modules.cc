#include <fmt/core.h>

#include "base/json.hpp"
#include "runtime/plan/registry.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

using Form = OptionInfo::Form;

/// What one item of a list or map looks like, or else the option itself.
const OptionInfo& element_of(const OptionInfo& option) {
  const bool is_container = (option.form == Form::list || option.form == Form::map) && !option.within.empty();
  return is_container ? element_of(option.within.front()) : option;
}

std::string emits_text(const ModuleType& type) {
  if (type.hooks.role == Role::driver) return "nothing";
  return type.emits == Kind::none ? "the same" : kinds_text(type.emits);
}

Value options_json(const OptionInfo& record) {
  Value options = Value::list();
  for (const OptionInfo& option : record.within) {
    Value& entry = options.items.emplace_back(Value::map({{"name", option.name},
                                                          {"type", option.type},
                                                          {"required", option.required},
                                                          {"default", option.fallback},
                                                          {"help", option.help}}));
    const OptionInfo& element = element_of(option);
    if (!element.choices.empty()) entry.add("choices", Value::list({element.choices.begin(), element.choices.end()}));
    if (element.form == Form::record) entry.add("options", options_json(element));
  }
  return options;
}

Value type_json(const ModuleType& type) {
  return Value::map({{"type", type.hooks.name},
                     {"help", type.help},
                     {"role", role_name(type.hooks.role)},
                     {"takes", kinds_text(type.takes)},
                     {"emits", emits_text(type)},
                     {"inline", type.runs_inline},
                     {"options", options_json(type.describe())}});
}

std::string default_text(const OptionInfo& option) {
  if (option.required) return "required";
  if (option.fallback.is_scalar()) return option.fallback.text;
  return option.fallback.is_list() ? to_json(option.fallback) : "";
}

void add_option_rows(Table& table, const OptionInfo& record, const std::string& prefix) {
  for (const OptionInfo& option : record.within) {
    const OptionInfo& element = element_of(option);
    std::string choices;
    for (const std::string& choice : element.choices) choices += (choices.empty() ? ": " : ", ") + choice;
    const std::string name = prefix + option.name;
    table.add({name, option.type, default_text(option), option.help + choices});
    if (element.form != Form::record) continue;
    add_option_rows(table, element,
                    name + (option.form == Form::list  ? "[]."
                            : option.form == Form::map ? ".NAME."
                                                       : "."));
  }
}

std::string type_text(const ModuleType& type) {
  const std::string heading =
      fmt::format("{}: {}\nIt takes {} requests, emits {}, and runs {}.\n", type.hooks.name, type.help,
                  kinds_text(type.takes), emits_text(type), type.runs_inline ? "inline or queued" : "queued");
  const OptionInfo options = type.describe();
  if (options.within.empty()) return fmt::format("{}It has no options.\n", heading);
  Table table;
  table.add({"OPTION", "TYPE", "DEFAULT", "MEANING"});
  add_option_rows(table, options, "");
  return heading + '\n' + table.text();
}

Result<int> describe_modules(const Arguments& arguments) {
  const bool as_json = arguments.has("--json");
  if (const auto name = arguments.value("TYPE")) {
    const ModuleType* type = WEIR_TRY(find_module_type({*name}));
    as_json ? print_json(type_json(*type)) : print(type_text(*type));
    return 0;
  }
  Value types = Value::list();
  Table table;
  table.add({"TYPE", "TAKES", "INLINE", "DOES"});
  std::vector<const ModuleType*> all{module_types().begin(), module_types().end()};
  for (const std::string& name : types_on_module_path()) {
    const Result<const ModuleType*> type = find_module_type({name});
    if (!type) say(fmt::format("warning: {}", type.error().message));
    if (type && std::ranges::count(all, *type) == 0) all.push_back(*type);
  }
  for (const ModuleType* type : all) {
    types.items.push_back(type_json(*type));
    table.add({type->hooks.name, kinds_text(type->takes), type->runs_inline ? "yes" : "no", type->help});
  }
  as_json ? print_json(Value::map({{"modules", types}})) : print(table.text());
  return 0;
}

const Registration registration{{
    .name = "modules",
    .summary = "List the module types, or the options of one",
    .example = "weir modules token_bucket",
    .options = {json_option},
    .operands = {{"TYPE", "The module type to describe", Operand::Count::optional}},
    .run = describe_modules,
}};

}  // namespace
}  // namespace weir::cli
