#include "tools/weir/run/stacks.hpp"

#include <unistd.h>

#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "tools/weir/backoff/options.hpp"
#include "tools/weir/cache/options.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

struct LimitOption {
  const char* option;
  const char* key;
  bool counts_calls;
};

constexpr std::array<LimitOption, 5> limit_options{{{"--limit", "rate", false},
                                                    {"--read", "read", false},
                                                    {"--write", "write", false},
                                                    {"--iops", "iops", true},
                                                    {"--meta", "meta", true}}};

/// The options of the module `limit`; null if none was given.
Result<Value> limits_of(const Arguments& arguments) {
  Value limits;
  for (const auto& [option, key, counts_calls] : limit_options) {
    const std::optional<std::string> text = arguments.value(option);
    if (!text) continue;
    const auto valid = [](const auto& /*rate*/) {};
    Result<> read = counts_calls ? parse_call_rate(*text).map(valid) : parse_byte_rate(*text).map(valid);
    if (Timetable::looks_like(*text)) {
      read = Timetable::parse(*text, counts_calls ? Timetable::Unit::calls : Timetable::Unit::bytes).map(valid);
    }
    if (!read) return bad_input({}, "{}: {}", option, read.error().message);
    if (const auto hint = counts_calls ? std::nullopt : byte_rate_hint(*text))
      say(fmt::format("{}: {}", option, *hint));
    limits.add(key, *text);
  }
  return limits;
}

/// The module `scheduler`; null if no depth was given.
Result<Value> scheduler_of(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.value("--depth");
  if (!text) return Value{};
  if (arguments.value_or("--depth", 0U).value_or(0) == 0) {
    return bad_input({}, "--depth: {} is not a whole number of at least 1", in_quotes(*text));
  }
  return Value::map({{"id", "scheduler"}, {"type", "priority"}, {"depth", *text}});
}

/// The module `cache`; null without --cache.
Result<Value> cache_of(const Arguments& arguments, const std::vector<std::string>& paths) {
  if (arguments.has("--cache") && paths.empty())
    return bad_input({}, "--cache needs --path, which says what to cache: weir run --cache DIR --path /share -- CMD");
  Value cache = WEIR_TRY(cache_options(arguments, paths));
  if (cache.is_null()) return cache;
  cache.add("id", "cache");
  cache.add("type", "local_cache");
  return cache;
}

/// The stacks of the options themselves. The cache comes first, so that no limit charges a hit.
Result<std::vector<Plan>> plan_options(const Arguments& arguments, const std::vector<std::string>& paths) {
  const Value cache = WEIR_TRY(cache_of(arguments, paths));
  const Value scheduler = WEIR_TRY(scheduler_of(arguments));
  const Value backoff = WEIR_TRY(backoff_module(arguments));
  Value limits = WEIR_TRY(limits_of(arguments));
  if (cache.is_null() && limits.is_null() && backoff.is_null() && scheduler.is_null()) return std::vector<Plan>{};
  limits.add("id", "limit");
  limits.add("type", "token_bucket");
  const std::string mount = "fs::" + (paths.empty() ? "/" : paths.front());
  std::vector<Plan> plans;
  // A scheduler is queued, and a cache cannot be.
  plans.push_back(WEIR_TRY(plan_on_real_files(mount, {cache, limits, backoff, cache.is_null() ? scheduler : Value{}})));
  if (!cache.is_null() && !scheduler.is_null()) plans.push_back(WEIR_TRY(plan_on_real_files(mount, {scheduler})));
  return plans;
}

Result<Plan> plan_file(const std::string& name, const std::vector<std::string>& paths) {
  const std::string file = WEIR_TRY(find_stack_file(name));
  Plan plan = WEIR_TRY(plan_stack_file(file));
  report_warnings(plan.warnings, file);
  if (!paths.empty() && plan.mount.kind == Kind::file) {
    const std::string own = resolved_path_of(plan.mount);
    if (includes(plan.needs, Needs::exact_paths) && own != "/" && std::ranges::count(paths, own) == 0) {
      say(fmt::format("warning: --path moves the stack of {} from {} to {}, with its guards and redirects",
                      in_quotes(name), in_quotes(own), in_quotes(paths.front())));
    }
    plan.mount.path = paths.front();
    plan.document.set("mount", plan.mount.text());
  }
  return plan;
}

Result<std::string> mounted_id(const MountName& name, const std::optional<Daemon>& daemon) {
  if (!daemon) return no_daemon(fmt::format(" and mount {} there, or give --stack a file", in_quotes(name.text())));
  std::vector<std::string> known;
  for (const Value& stack : daemon->stacks.items) {
    if (known.emplace_back(text_at(stack, "mount")) == name.text()) return text_at(stack, "id");
  }
  return fail("no stack that you may use is mounted at {}{}", in_quotes(name.text()),
              known.empty() ? "" : suggestion(name.text(), known));
}

}  // namespace

Result<Plan> plan_on_real_files(const std::string& mount, std::vector<Value> modules) {
  std::erase(modules, Value{});
  modules.push_back(Value::map({{"type", "passthrough"}}));
  return plan_stack(Value::map({{"mount", mount}, {"modules", Value::list(std::move(modules))}}));
}

Result<WantedStacks> wanted_stacks(const Arguments& arguments, const std::vector<std::string>& paths,
                                   const std::optional<Daemon>& daemon) {
  // Stack files share a layer, in which the longest prefix wins. A second stack on one directory gets its own layer.
  constexpr uint32_t shared_layer = 0;
  uint32_t last_layer = shared_layer;
  WantedStacks wanted;
  for (Plan& plan : WEIR_TRY(plan_options(arguments, paths))) wanted.own.push_back({std::move(plan), ++last_layer});
  for (const std::string& name : arguments.values("--stack")) {
    if (const Result<MountName> mount = parse_mount_name(name)) {
      wanted.mounted.push_back(WEIR_TRY(mounted_id(*mount, daemon)));
      continue;
    }
    Plan plan = WEIR_TRY(plan_file(name, paths));
    const bool is_taken = std::ranges::any_of(wanted.own, [&](const LayeredPlan& other) {
      return other.layer == shared_layer && resolved_path_of(other.plan.mount) == resolved_path_of(plan.mount);
    });
    wanted.own.push_back({std::move(plan), is_taken ? ++last_layer : shared_layer});
  }
  if (const auto file = arguments.value("--policy")) {
    wanted.controller = WEIR_TRY(host_controller(*file, paths, wanted.own, ++last_layer));
  }
  for (const auto& [plan, layer] : wanted.own) {
    const bool is_on_real_files =
        plan.mount.kind == Kind::file && !plan.holds_files && !includes(plan.needs, Needs::redirects);
    if (std::error_code error; is_on_real_files && !std::filesystem::exists(plan.mount.path, error) && !error) {
      say(fmt::format("warning: {} does not exist, so its stack governs nothing yet", in_quotes(plan.mount.path)));
    }
  }
  const auto any_needs = [&](Needs what) {
    return std::ranges::any_of(wanted.own, [&](const LayeredPlan& each) { return includes(each.plan.needs, what); });
  };
  if (any_needs(Needs::copies) && any_needs(Needs::redirects))
    say("warning: a module of this run redirects calls, so its cache serves nothing");
  for (const auto& [plan, layer] : wanted.own) wanted.unused_layer = std::max(wanted.unused_layer, layer + 1);
  return wanted;
}

Result<std::vector<std::string>> resolved_paths(const Arguments& arguments, const std::string& option,
                                                Existence existence) {
  std::vector<std::string> paths;
  for (const std::string& path : arguments.values(option)) {
    std::error_code error;
    std::filesystem::path resolved =
        existence == Existence::required
            ? std::filesystem::canonical(path, error)
            : std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
    if (error || path.empty()) {
      return bad_input({}, "{} {}: {}", option, in_quotes(path), error ? error.message() : "it is empty");
    }
    if (!resolved.has_filename()) resolved = resolved.parent_path();
    if (std::ranges::count(paths, resolved.string()) == 0) paths.push_back(resolved);
  }
  return paths;
}

}  // namespace weir::cli
