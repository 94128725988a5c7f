#include "runtime/mount/upgrade.hpp"

#include <list>
#include <sstream>

#include "base/files.hpp"
#include "base/messages.hpp"
#include "runtime/plan/library.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view copy_prefix = "module-";
constexpr int most_crashes = 3;
constexpr std::time_t crash_memory_seconds = 600;
/// The number is the format's version.
constexpr const char* crash_file = "crashes.1";

/// Returns the number of recent crashes of each type. The crashes of the type `forgotten` are removed from the file.
std::map<std::string, int> recent_crashes(const fs::path& directory, std::string_view forgotten = {}) {
  const Result<std::string> text = read_whole(directory / crash_file, FileOwner::this_user);
  if (!text) return {};
  std::map<std::string, std::vector<std::time_t>> times;
  std::istringstream lines{*text};
  std::string kept;
  std::string name;
  for (std::time_t time = 0; lines >> name >> time;) {
    if (name == forgotten) continue;
    times[name].push_back(time);
    kept += fmt::format("{} {}\n", name, time);
  }
  if (!forgotten.empty()) std::ignore = replace_whole(directory / crash_file, kept);
  // They are counted back from the last crash, so that a type stays set aside however much later the daemon restarts.
  std::map<std::string, int> counts;
  for (const auto& [type, all] : times) {
    for (const std::time_t time : all) counts[type] += all.back() - time <= crash_memory_seconds ? 1 : 0;
  }
  return counts;
}

const ModuleType* type_in(const LiveStack& stack, std::string_view name) {
  for (const PlannedModule& module : stack.plan().modules) {
    if (name == module.type->hooks.name) return module.type;
  }
  return nullptr;
}

/// Plans the stack again, with the builds that are installed now.
Result<Draft::Planned> replan(const LiveStack& stack) { return stack.draft(Moment::now()).plan(stack.plan().channels); }

Result<> move_all(const std::vector<LiveStack*>& stacks, const ModuleType& type) {
  const auto refusal = [](const LiveStack& stack, const Error& error) {
    return fail("in {}, {}", in_quotes(stack.plan().mount.text()), error.message);
  };
  std::vector<Draft::Planned> plans;
  for (const LiveStack* stack : stacks) {
    const ModuleType& old = *type_in(*stack, type.hooks.name);
    if (old.shared_size != type.shared_size || old.channel_size != type.channel_size) {
      return fail("its Shared or PerChannel has another size, and those are kept as they are");
    }
    Result<Draft::Planned> planned = replan(*stack);
    if (!planned) return refusal(*stack, planned.error());
    plans.push_back(std::move(*planned));
  }
  for (size_t index = 0; index < stacks.size(); ++index) {
    const auto changed = stacks[index]->change(std::move(plans[index]));
    if (!changed) return refusal(*stacks[index], changed.error());
  }
  return {};
}

/// Unloads the builds that no stack uses, but never in the upgrade that retires them: a worker may still be
/// returning from the old code.
void retire(std::shared_ptr<Library> library, const std::vector<LiveStack*>& stacks, bool may_unload) {
  static auto& retired = *new std::vector<std::shared_ptr<Library>>;
  std::erase_if(retired, [&](const std::shared_ptr<Library>& each) {
    const ModuleType& type = each->type();
    return may_unload && std::ranges::none_of(
                             stacks, [&](const LiveStack* stack) { return type_in(*stack, type.hooks.name) == &type; });
  });
  if (library) retired.push_back(std::move(library));
}

}  // namespace

Result<Value> upgrade(const std::vector<LiveStack*>& stacks, const std::string& library, const std::string& bytes,
                      const fs::path& directory, bool may_unload) {
  const std::shared_ptr<Library> build = WEIR_TRY(Library::load(bytes, library));
  const std::string name = build->type().hooks.name;
  for (const ModuleType* linked : module_types()) {
    if (name != linked->hooks.name || !linked->runs_inline) continue;
    return bad_input({}, "{} runs inside programs, so no library can replace it; choose another name", in_quotes(name));
  }
  std::vector<LiveStack*> users;
  std::ranges::copy_if(stacks, std::back_inserter(users),
                       [&](const LiveStack* stack) { return type_in(*stack, name); });

  std::list<LiveStack::Claim> claims;
  for (LiveStack* stack : stacks) claims.emplace_back(*stack);
  std::shared_ptr<Library> earlier = install_library(name, build);
  Result<> moved = move_all(users, build->type());
  if (moved) moved = replace_whole(directory / (std::string{copy_prefix} + name + ".so"), bytes);
  if (!moved) {
    install_library(name, std::move(earlier));
    std::string message = fmt::format("the old build of {} goes on: {}", in_quotes(name), moved.error().message);
    for (LiveStack* stack : users) {
      if (type_in(*stack, name) != &build->type()) continue;
      const auto back =
          replan(*stack).and_then([&](Draft::Planned planned) { return stack->change(std::move(planned)); });
      if (!back)
        message += fmt::format("; but {} has the new one, and cannot go back", in_quotes(stack->plan().mount.text()));
    }
    retire(build, stacks, may_unload);
    return fail(message);
  }
  retire(std::move(earlier), stacks, may_unload);
  recent_crashes(directory, name);
  Value names = Value::list();
  for (const LiveStack* stack : users) names.items.emplace_back(stack->plan().mount.text());
  return Value::map({{"type", name}, {"stacks", names}});
}

std::vector<std::string> recover_libraries(const fs::path& directory) {
  record_crashes_in(directory / crash_file);
  std::map<std::string, int> crashes = recent_crashes(directory);
  std::vector<std::string> lines;
  for (const std::string& file : names_in(directory)) {
    if (!file.starts_with(copy_prefix) || !file.ends_with(".so")) continue;
    const std::string name = fs::path{file}.stem().native().substr(copy_prefix.size());
    if (crashes[name] >= most_crashes) continue;
    const auto library = read_whole(directory / file, FileOwner::this_user).and_then([&](const std::string& bytes) {
      return Library::load(bytes, file);
    });
    if (library) install_library(name, *library);
    if (!library) lines.push_back(library.error().text());
  }
  for (const auto& [name, count] : crashes) {
    if (count < most_crashes) continue;
    lines.push_back(fmt::format(
        "the module type {} is set aside: it crashed the daemon {} times; `weir upgrade` brings in a new build",
        in_quotes(name), count));
    set_type_aside(name, lines.back());
  }
  return lines;
}

void forget_libraries(const fs::path& directory) {
  for (const std::string& file : names_in(directory)) {
    const bool is_copy = file.starts_with(copy_prefix) && (file.ends_with(".so") || file.ends_with(".so.new"));
    if (is_copy || file == crash_file) ::unlink((directory / file).c_str());
  }
}

Result<> leave_out_types_set_aside(Draft& draft) {
  std::vector<Value>& modules = modules_of(draft.document());
  const auto passes_through = [](const Value& module) {
    const Result<const ModuleType*> type = type_of(module);
    return !type || (*type)->hooks.role != Role::driver || (*type)->runs_inline;
  };
  for (size_t index = modules.size(); index-- > 0;) {
    const Result<const ModuleType*> type = type_of(modules[index]);
    if (type || std::ranges::count(messages_of_types_set_aside(), type.error().message) == 0) continue;
    if (index + 1 == modules.size() || !std::ranges::all_of(modules, passes_through)) return Failure{type.error()};
    const std::string id = text_at(modules[index], "id");
    const bool has_next = modules[index].find("next") != nullptr;
    const std::string next = has_next ? text_at(modules[index], "next") : text_at(modules[index + 1], "id");
    const auto bypass = [&](Value& holder) {
      if (text_at(holder, "next") == id) holder.set("next", next);
    };
    if (has_next && index > 0 && modules[index - 1].find("next") == nullptr &&
        !has_role(modules[index - 1], Role::driver)) {
      modules[index - 1].add("next", next);
    }
    for (Value& module : modules) {
      bypass(module);
      if (has_role(module, Role::classifies)) std::ranges::for_each(rules_of(module), bypass);
    }
    WEIR_TRY(draft.remove_module(id));
  }
  return {};
}

}  // namespace weir
