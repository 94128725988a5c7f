// A stack file, read, checked and configured: all that can be known without mounting it.
#pragma once

#include <memory>
#include <set>
#include <weir/module.hpp>

#include "base/names.hpp"
#include "guest/shared/layout.hpp"
#include "runtime/plan/timetable.hpp"

namespace weir {

static_assert(max_named_channels == first_made_channel);

enum class Execution : uint8_t { in_caller, queued };
constexpr std::array<const char*, 2> option_names(Execution /*unused*/) { return {"inline", "queued"}; }

/// Who may use a stack besides the runtime's user and root.
struct Allowed {
  bool everyone = false;
  std::vector<uint32_t> users;
  std::vector<uint32_t> groups;
};

struct PlannedModule {
  std::string id;
  const ModuleType* type = nullptr;
  std::unique_ptr<Instance> instance;
  std::vector<std::byte> data;  ///< What `configure` stored.
  ModuleIndex next = no_module;
  std::vector<TimedOption> timetables{};
  bool remembers_the_rest = false;
  /// Its `Shared`, and what it has reserved.
  uint32_t shared_size = 0;
  bool only_checks_modes = false;
};

/// A stack's named channels. The numbers are small, and `default` is 0.
using ChannelIds = std::map<std::string, ChannelId>;

/// Where a channel such as "bulk/alice" comes from.
struct MadeFrom {
  std::string parent;
  Per per;
};

inline constexpr std::time_t never = std::numeric_limits<std::time_t>::max();

/// A store's cache that callers read by themselves.
struct SharedCachePlan {
  /// Nothing means that the runtime chooses.
  std::optional<Bytes> size;
  bool is_for_all_allowed = false;
  bool checks_modes = false;
  /// False if an earlier module has to see each read, as a limit does.
  bool is_usable = false;

  bool operator==(const SharedCachePlan&) const = default;
};

struct Plan {
  MountName mount;
  std::string resolved_path;  ///< The mount's path after symbolic links. Mounting sets it.
  Execution execution = Execution::in_caller;
  Allowed allowed;
  std::vector<PlannedModule> modules;  ///< In the file's order; requests enter at the first.
  ChannelIds channels;
  /// Those of `channels` that nothing feeds, and that are there only for their counters.
  std::set<ChannelId> kept_channels;
  bool makes_channels_on_demand = false;
  /// Channels that `per` rules make, and for which a module has options of their own.
  std::map<std::string, MadeFrom> made_with_options;
  /// When a timetable's next slot begins, and the plan is out of date.
  std::time_t next_slot = never;
  bool reads_thread = false;
  bool reads_data = false;
  bool holds_files = false;
  bool has_vfs = false;
  /// The file says `vfs: false`, so `weir run` does not mount the store either.
  bool refuses_vfs = false;
  std::optional<SharedCachePlan> shared_cache;
  Needs needs = Needs::nothing;
  /// The runtime runs its modules: for all programs, or for those that cannot load an outside module's inline half.
  bool has_engine = false;
  /// The directory that `vfs` serves, for a stack that holds no files itself.
  std::string backing;
  Warnings warnings;
  /// The file in its normal form: the same for files that mean the same, and itself a valid stack file.
  Value document;
  /// For an inline stack under an overlay: the plan that its clients follow by themselves from `overlay_ends` on. It
  /// has the same modules, but only those that `follows_overlay` have an instance.
  std::shared_ptr<const Plan> fallback;
  Instant overlay_ends{};
};

/// Whether an overlay can change the module's options.
inline bool follows_overlay(const PlannedModule& module) {
  const Role role = module.type->hooks.role;
  return role == Role::classifies || role == Role::limits || role == Role::schedules;
}

/// Channels of `earlier` that stay keep their numbers, and a new one takes a number that `earlier` does not use.
/// Timetables give the rates that are in force at `time`. Channels of `earlier` that are named in `kept` stay even if
/// no module names them.
Result<Plan> plan_stack(Value document, const ChannelIds& earlier = {}, std::time_t time = wall_time(),
                        std::span<const std::string> kept = {});

/// Reads and plans a stack file. An error names the file.
Result<Plan> plan_stack_file(const std::string& file);

/// Describes all of a stack file but its modules.
OptionInfo describe_stack_file();

}  // namespace weir
