#include "runtime/control/methods.hpp"

#include <climits>
#include <weir/text.hpp>

#include "runtime/base/yaml.hpp"

namespace weir::control {
namespace {

template <class Params>
Result<Params> params_of(const Call& call) {
  Warnings none;
  return Codec<Params>::read(call.params, none);
}

std::string who(const Peer& peer) { return "user " + std::to_string(peer.user) + ", pid " + std::to_string(peer.pid); }

struct MountParams {
  Value text;
  std::string file;
  Value stack;
  static constexpr auto fields = std::tuple{
      field("text", &MountParams::text, "A stack file's text"),
      field("file", &MountParams::file, "What to call that text in messages; it is never opened"),
      field("stack", &MountParams::stack, "The stack as an object, instead of text"),
  };
};

Result<Plan> plan_of(const MountParams& params) {
  if (params.text.is_null() == params.stack.is_null()) return bad_input({}, R"(give either "text" or "stack")");
  if (params.text.is_null()) return plan_stack(params.stack);
  if (!params.text.is_scalar()) return detail::expected(params.text, "a stack file's text");
  return in_file(params.file,
                 parse_yaml(params.text.text).and_then([](const Value& tree) { return plan_stack(tree); }));
}

Result<Value> mount(Call& call) {
  const MountParams params = WEIR_TRY(params_of<MountParams>(call));
  Plan plan = WEIR_TRY(plan_of(params));
  const std::string name = plan.mount.text();
  Value warnings = Value::list();
  for (Error& warning : plan.warnings) {
    warning.file = params.file;
    warnings.items.emplace_back(warning.text_as_warning());
  }
  WEIR_TRY(call.runtime.mount(std::move(plan)));
  call.log("mounted " + printable(name) + " for " + who(call.peer));
  return Value::map({{"mount", name}, {"warnings", warnings}});
}

struct UnmountParams {
  std::string stack;
  static constexpr auto fields = std::tuple{required_field("stack", &UnmountParams::stack, "The stack's name")};
};

Result<Value> unmount(Call& call) {
  const UnmountParams params = WEIR_TRY(params_of<UnmountParams>(call));
  const MountName name = WEIR_TRY(parse_mount_name(params.stack));
  WEIR_TRY(call.runtime.unmount(name));
  call.log("unmounted " + printable(name.text()) + " for " + who(call.peer));
  return Value::map({{"mount", name.text()}});
}

Result<Value> list(Call& call) {
  WEIR_TRY(params_of<NoOptions>(call));
  return call.runtime.list(call.peer);
}

struct StatsParams {
  std::optional<std::string> stack;
  static constexpr auto fields = std::tuple{field("stack", &StatsParams::stack, "Only this stack")};
};

Result<Value> stats(Call& call) {
  const StatsParams params = WEIR_TRY(params_of<StatsParams>(call));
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
    return bad_input({}, "run, program and reason have at most " + std::to_string(PATH_MAX) + " bytes each");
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
    Method{"version", Access::anyone, version},
};

}  // namespace

std::span<const Method> methods() { return table; }

}  // namespace weir::control
