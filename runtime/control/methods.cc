#include "runtime/control/methods.hpp"

#include <climits>

#include "base/messages.hpp"
#include "base/processes.hpp"
#include "base/yaml.hpp"
#include "runtime/control/params.hpp"

namespace weir::control {
namespace {

struct MountParams : StackTextParams {
  Value stack;
  static constexpr auto fields =
      with<StackTextParams>(field("stack", &MountParams::stack, "The stack as an object, instead of text"));
};

Result<Value> mount(Call& call) {
  const MountParams params = WEIR_TRY(params_of<MountParams>(call));
  const Value document = WEIR_TRY(document_of(params, params.stack, "stack"));
  Plan plan = WEIR_TRY(in_file(params.file, plan_stack(document)));
  const std::string name = plan.mount.text();
  Value warnings = warnings_of(plan, params.file);
  WEIR_TRY(call.runtime.mount(std::move(plan)));
  call.log(fmt::format("mounted {} for {}", printable(name), who(call.peer)));
  const LiveStack* mounted = WEIR_TRY(call.runtime.stack(call.peer, name));
  for (const std::string& note : mounted->mounted().take_notes()) warnings.items.emplace_back(note);
  return Value::map({{"mount", name}, {"warnings", warnings}});
}

struct UnmountParams : StackParams {
  bool force = false;
  static constexpr auto fields = with<StackParams>(field("force", &UnmountParams::force, "Even if its data is in use"));
};

/// The kernel detaches a busy mount silently, and its users find out only at their next call.
Value warnings_of_unmounting(const MountedStack& stack) {
  Value warnings = Value::list();
  if (!stack.plan().has_vfs) return warnings;
  const std::string& path = stack.plan().resolved_path;
  if (stack.files_open_by_vfs() > 0) {
    warnings.items.emplace_back(fmt::format("files were open under {}, and calls on them now fail", in_quotes(path)));
  }
  if (const std::vector<std::string> pids = processes_working_in(path); !pids.empty()) {
    const std::string others = pids.size() > 1 ? fmt::format(" and {} more", pids.size() - 1) : "";
    warnings.items.emplace_back(fmt::format("{} held the working directory of process {}{}, whose calls there now fail",
                                            in_quotes(path), pids.front(), others));
  }
  return warnings;
}

Result<Value> unmount(Call& call) {
  const UnmountParams params = WEIR_TRY(params_of<UnmountParams>(call));
  const MountName name = WEIR_TRY(parse_mount_name(params.stack));
  const Result<LiveStack*> stack = call.runtime.stack(call.peer, name.text());
  Value warnings = stack ? warnings_of_unmounting((*stack)->mounted()) : Value::list();
  const std::string warning = WEIR_TRY(call.runtime.unmount(name, params.force));
  if (!warning.empty()) warnings.items.emplace_back(warning);
  call.log(fmt::format("unmounted {} for {}", printable(name.text()), who(call.peer)));
  Value result = Value::map({{"mount", name.text()}});
  if (!warnings.items.empty()) result.add("warnings", warnings);
  return result;
}

struct UpgradeParams {
  std::string library;
  static constexpr auto fields = std::tuple{required_field("library", &UpgradeParams::library, "The new build's path")};
};

Result<Value> upgrade(Call& call) {
  const UpgradeParams params = WEIR_TRY(params_of<UpgradeParams>(call));
  if (!params.library.starts_with('/')) return bad_input({}, "library: give an absolute path");
  Value answer = WEIR_TRY(call.runtime.upgrade(params.library));
  call.log(fmt::format("upgraded {} to {} for {}", text_at(answer, "type"), printable(params.library), who(call.peer)));
  return answer;
}

Result<Value> list(Call& call) {
  WEIR_TRY(params_of<NoOptions>(call));
  return call.runtime.list(call.peer);
}

Result<Value> stats(Call& call) {
  const SomeStacksParams params = WEIR_TRY(params_of<SomeStacksParams>(call));
  std::optional<MountName> only;
  if (params.stack) only = WEIR_TRY(parse_mount_name(*params.stack));
  return call.runtime.statistics(call.peer, only);
}

Result<Value> version(Call& call) {
  WEIR_TRY(params_of<NoOptions>(call));
  return Value::map({{"version", WEIR_VERSION}, {"kit_version", kit_version}});
}

Result<Value> join(Call& call) {
  WEIR_TRY(params_of<NoOptions>(call));
  return call.runtime.join(call.peer);
}

struct SegmentParams {
  std::string name;
  static constexpr auto fields = std::tuple{required_field("name", &SegmentParams::name, "The segment's name")};
};

Result<Value> open_segment(Call& call) {
  const SegmentParams params = WEIR_TRY(params_of<SegmentParams>(call));
  call.passed = WEIR_TRY(call.runtime.open_segment(call.peer, params.name));
  return Value::map();
}

struct UngovernedParams {
  std::string run;
  std::string program;
  std::string reason;
  static constexpr auto fields = std::tuple{
      required_field("run", &UngovernedParams::run, "Which `weir run` met the program"),
      required_field("program", &UngovernedParams::program, "The program's path"),
      required_field("reason", &UngovernedParams::reason, "Why it cannot be governed"),
  };
};

Result<Value> report_ungoverned(Call& call) {
  const auto [run, program, reason] = WEIR_TRY(params_of<UngovernedParams>(call));
  if (std::max({run.size(), program.size(), reason.size()}) > PATH_MAX) {
    return bad_input({}, "run, program and reason have at most {} bytes each", PATH_MAX);
  }
  return Value::map({{"first", call.runtime.note_ungoverned(run, program, reason)}});
}

constexpr std::array table{
    Method{"join", Access::client, join},
    Method{"list", Access::anyone, list},
    Method{"mount", Access::owner, mount},
    Method{"open_segment", Access::anyone, open_segment},
    Method{"report_ungoverned", Access::client, report_ungoverned},
    Method{"stats", Access::anyone, stats},
    Method{"unmount", Access::owner, unmount},
    Method{"upgrade", Access::owner, upgrade},
    Method{"version", Access::anyone, version},
};

}  // namespace

Result<Value> document_of(const StackTextParams& params, const Value& object, const char* object_key) {
  const auto& [text, file] = params;
  if (text.is_null() == object.is_null()) return bad_input({}, R"(give either "text" or "{}")", object_key);
  if (text.is_null()) return object;
  if (!text.is_scalar()) return detail::expected(text, "a stack file's text");
  return in_file(file, parse_yaml(text.text));
}

Value warnings_of(const Plan& plan, const std::string& file) {
  Value warnings = Value::list();
  for (Error warning : plan.warnings) {
    warning.file = file;
    warnings.items.emplace_back(warning.text_as_warning());
  }
  return warnings;
}

std::string who(const Peer& peer) { return fmt::format("user {}, pid {}", peer.user, peer.pid); }

std::span<const Method> methods() {
  static const std::vector<Method> all = [] {
    std::vector<Method> gathered{table.begin(), table.end()};
    for (const auto& more : {change_methods(), attach_methods(), channel_methods(), reading_methods(),
                             monitoring_methods(), history_methods()}) {
      gathered.insert(gathered.end(), more.begin(), more.end());
    }
    std::ranges::sort(gathered, {}, &Method::name);
    return gathered;
  }();
  return all;
}

}  // namespace weir::control
