#include "controller/policy/policy_file.hpp"
#include "controller/sim/workload.hpp"
#include "runtime/plan/plan.hpp"
#include "runtime/plan/registry.hpp"
#include "tools/weir/reference/reference.hpp"

namespace weir::cli {
namespace {

using Form = OptionInfo::Form;

Value of_types(std::vector<Value> types) { return Value::map({{"type", Value::list(std::move(types))}}); }
Value one_of(std::vector<Value> schemas) { return Value::map({{"anyOf", Value::list(std::move(schemas))}}); }

/// Any scalar may be quoted, and a rate may be a timetable.
Value scalar_schema(const OptionInfo& option) {
  if (!option.choices.empty())
    return Value::map({{"enum", Value::list({option.choices.begin(), option.choices.end()})}});
  if (option.type == "any") return Value::map();
  if (option.type.ends_with("rate")) return of_types({"string", "number", "array"});
  if (option.type.find("map") != std::string::npos) return of_types({"string", "number", "object"});
  return of_types({"string", "number", "boolean"});
}

Value schema_of(const OptionInfo& option) {
  if (option.form == Form::scalar) return scalar_schema(option);
  if (option.form == Form::list) {
    const Value item = schema_of(option.within.front());
    return one_of({Value::map({{"type", "array"}, {"items", item}}), item});
  }
  Value schema = of_types({"object", "null"});
  schema.add("additionalProperties", option.form == Form::map ? schema_of(option.within.front()) : false);
  if (option.form == Form::map) return schema;
  Value properties = Value::map();
  Value required = Value::list();
  for (const OptionInfo& member : option.within) {
    Value& property = properties.add(member.name, schema_of(member));
    property.add("description", member.help);
    if (member.fallback.is_scalar()) property.add("default", member.fallback);
    if (member.required) required.items.emplace_back(member.name);
  }
  schema.add("properties", std::move(properties));
  schema.add("required", std::move(required));
  return schema;
}

Value file_schema(const char* title, const OptionInfo& file) {
  Value schema = schema_of(file);
  schema.set("type", "object");
  schema.add("$schema", "http://json-schema.org/draft-07/schema#");
  schema.add("title", title);
  return schema;
}

Value with_property(const char* name, const Value& schema) {
  return Value::map({{"properties", Value::map({{name, schema}})}, {"required", Value::list({name})}});
}

}  // namespace

Value stack_file_schema() {
  Value names = Value::list();
  Value cases = Value::list();
  for (const ModuleType* type : module_types()) {
    OptionInfo options = type->describe();
    options.within.push_back({.name = "type", .help = type->help});
    options.within.push_back({.name = "id", .help = "Its name in this stack; by default its type"});
    options.within.push_back({.name = "next", .help = "The id of the module after it; by default the one below"});
    names.items.emplace_back(type->hooks.name);
    cases.items.push_back(Value::map(
        {{"if", with_property("type", Value::map({{"const", type->hooks.name}}))}, {"then", schema_of(options)}}));
  }
  // A type that is not listed may come from outside.
  Value module = with_property("type", one_of({Value::map({{"enum", names}}), of_types({"string"})}));
  module.add("allOf", std::move(cases));
  Value schema = file_schema("A Weir stack file", describe_stack_file());
  Value& modules = *schema.find("properties")->find("modules");
  modules.add("type", "array");
  modules.add("items", std::move(module));
  return schema;
}

Value policy_file_schema() { return file_schema("A Weir policy file", controller::describe_policy_file()); }
Value workload_file_schema() { return file_schema("A Weir workload file", controller::describe_workload_file()); }

}  // namespace weir::cli
