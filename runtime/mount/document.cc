#include "runtime/mount/document.hpp"

#include <set>
#include <weir/match.hpp>

#include "base/json.hpp"
#include "base/messages.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

constexpr size_t most_differences = 200;

/// In the normal form, `fsync` is `sync` and 1M is 1MiB. A bad match is left for the planner to refuse.
Value normal_match(const Value& match) {
  Warnings none;
  return Codec<Match>::read(match, none).map(Codec<Match>::write).value_or(match);
}

void append_match(std::string& key, const Value& match) {
  std::vector<std::pair<std::string_view, std::string_view>> tests;
  for (const Value& entry : match.items) {
    if (entry.is_scalar()) tests.emplace_back(entry.key, entry.text);
    for (const Value& alternative : entry.items) tests.emplace_back(entry.key, alternative.text);
  }
  std::ranges::sort(tests);
  tests.erase(std::unique(tests.begin(), tests.end()), tests.end());
  for (const auto& [name, text] : tests) key.append(1, '\0').append(name).append(1, '=').append(text);
}

std::string shown(const Value* value) {
  if (value == nullptr) return "(none)";
  return value->is_scalar() ? value->text : to_json(*value);
}

class Comparison {
 public:
  void compare(const std::string& path, const Value* before, const Value* after) {
    if (before != nullptr && after != nullptr && *before == *after) return;
    const auto both = [&](Value::Type type) {
      return (before == nullptr || before->type == type) && (after == nullptr || after->type == type);
    };
    static const Value nothing;
    if (both(Value::Type::list)) return compare_lists(path, before ? *before : nothing, after ? *after : nothing);
    if (before != nullptr && after != nullptr && both(Value::Type::map))
      return compare_maps(path + '.', *before, *after);
    lines.push_back(fmt::format("change {}: {} -> {}", path, shown(before), shown(after)));
  }

  void compare_maps(const std::string& prefix, const Value& before, const Value& after) {
    std::map<std::string_view, std::pair<const Value*, const Value*>> entries;
    for (const Value& entry : before.items) entries[entry.key].first = &entry;
    for (const Value& entry : after.items) entries[entry.key].second = &entry;
    for (const auto& [key, pair] : entries) {
      if (prefix.empty() && key == "modules") continue;
      compare(prefix + std::string{key}, pair.first, pair.second);
    }
  }

  void compare_modules(const Value& before, const Value& after) {
    const auto find = [](const Value& modules, const Value& like) {
      const auto found = std::ranges::find_if(
          modules.items, [&](const Value& module) { return text_at(module, "id") == text_at(like, "id"); });
      return found == modules.items.end() ? nullptr : &*found;
    };
    std::string old_order;
    std::string new_order;
    for (const Value& module : before.items) {
      if (find(after, module) != nullptr) {
        old_order += ' ' + text_at(module, "id");
      } else {
        lines.push_back(fmt::format("remove {} ({})", text_at(module, "id"), text_at(module, "type")));
      }
    }
    for (const Value& module : after.items) {
      const std::string& id = text_at(module, "id");
      const Value* earlier = find(before, module);
      if (earlier != nullptr) new_order += ' ' + id;
      if (earlier == nullptr) {
        lines.push_back(fmt::format("add {} ({})", id, text_at(module, "type")));
      } else if (text_at(*earlier, "type") != text_at(module, "type")) {
        lines.push_back(fmt::format("swap {}: {} -> {}", id, text_at(*earlier, "type"), text_at(module, "type")));
      } else {
        compare_maps(id + '.', *earlier, module);
      }
    }
    if (old_order != new_order) lines.push_back(fmt::format("reorder modules:{} ->{}", old_order, new_order));
  }

  std::vector<std::string> lines;

 private:
  void compare_lists(const std::string& path, const Value& before, const Value& after) {
    const size_t earlier_lines = lines.size();
    const auto report_missing = [&](const Value& from, const Value& others, const char* verb) {
      std::set<std::string> known;
      for (const Value& item : others.items) known.insert(shown(&item));
      for (const Value& item : from.items) {
        if (!known.contains(shown(&item))) lines.push_back(fmt::format("{} {}: {}", verb, path, shown(&item)));
      }
    };
    report_missing(before, after, "remove from");
    report_missing(after, before, "add to");
    if (lines.size() == earlier_lines) lines.push_back(fmt::format("reorder {}", path));
  }
};

}  // namespace

std::vector<Value>& modules_of(Value& document) { return document.find("modules")->items; }

Result<const ModuleType*> type_of(const Value& module) { return find_module_type({text_at(module, "type")}); }

bool has_role(const Value& module, Role role) {
  const Result<const ModuleType*> type = type_of(module);
  return type && (*type)->hooks.role == role;
}

Result<Value*> module_with_id(Value& document, const std::string& id) {
  std::vector<std::string> known;
  for (Value& module : modules_of(document)) {
    if (known.emplace_back(text_at(module, "id")) == id) return &module;
  }
  return fail(Fault::not_found, "{} has no module {}{}", in_quotes(text_at(document, "mount")), in_quotes(id),
              suggestion(id, known));
}

Result<Value*> module_with_role(Value& document, Role role, const std::optional<std::string>& id) {
  if (id) {
    Value* module = WEIR_TRY(module_with_id(document, *id));
    if (has_role(*module, role)) return module;
    return bad_input({}, "{} is not a module that {}", in_quotes(*id), role_name(role));
  }
  for (Value& module : modules_of(document)) {
    if (has_role(module, role)) return &module;
  }
  std::string advice;
  for (const ModuleType* type : module_types()) {
    if (type->hooks.role == role) advice.append(advice.empty() ? "; add a " : " or ").append(type->hooks.name);
  }
  return fail("{} has no module that {}{}", in_quotes(text_at(document, "mount")), role_name(role), advice);
}

Result<> check_is_option(std::string_view key) {
  if (key != "id" && key != "type") return {};
  return bad_input({}, "{} is not an option; `weir swap` and `weir apply` replace modules", in_quotes(key));
}

std::vector<Value>& rules_of(Value& classifier) {
  Value* rules = classifier.find("rules");
  if (rules == nullptr) return classifier.add("rules", Value::list()).items;
  if (!rules->is_list()) return classifier.set("rules", Value::list({*rules})).items;
  return rules->items;
}

std::string rule_key(const Value& rule) {
  std::string key = text_at(rule, "channel");
  const Value& match = field_of(rule, "match");
  const bool has_synonyms = match.find("op") != nullptr || match.find("size") != nullptr;
  has_synonyms ? append_match(key, normal_match(match)) : append_match(key, match);
  return key;
}

std::vector<std::string> differences(const Value& before, const Value& after) {
  Comparison comparison;
  comparison.compare_maps("", before, after);
  comparison.compare_modules(*before.find("modules"), *after.find("modules"));
  if (const size_t count = comparison.lines.size(); count > most_differences + 1) {
    comparison.lines.resize(most_differences);
    comparison.lines.push_back(fmt::format("and {} more", count - most_differences));
  }
  return std::move(comparison.lines);
}

}  // namespace weir
