// Writes the links that guest/attach/links.hpp reads.
#pragma once

#include <optional>
#include <string>
#include <weir/value.hpp>

#include "guest/attach/environment.hpp"

namespace weir::cli {

/// Where a runtime is, and what lets a process reach it.
struct RuntimeAddress {
  std::string directory;
  std::string socket;
  std::string token;
  std::string owner;
  bool is_private = false;
};

/// The options that a link carries under their own names.
inline constexpr std::array run_switches{"write-back", "drop-cache", "charge-deletes", "refuse-unseen-rings"};

/// What the options of a run say about the programs and files under it.
struct RunScope {
  std::vector<std::string> paths{};
  std::vector<std::string> excepted{};
  /// "all", a stack's id, or empty: see Link::bound_stack.
  std::string bound_stack{};
  std::vector<std::string> exempt{};
  bool is_strict = false;
  std::string run{};
  std::string interception{};
  /// Those of `run_switches` that are on.
  std::vector<std::string> switches{};
  /// See Link::safe_calls.
  uint32_t safe_calls = 0;
  /// The link is for `weir env` to print.
  bool is_environment = false;
};

std::string link_text(const RuntimeAddress& address, const RunScope& scope);

struct Daemon {
  RuntimeAddress address;
  Value stacks;  ///< `[{"mount", "id"}]`: those that this user may use.
};

/// Nothing if no daemon runs.
Result<std::optional<Daemon>> join_daemon();
Result<std::optional<Daemon>> join_daemon_at(const std::string& directory);

/// The directories of the runtimes to which enclosing runs have already linked this process.
std::vector<std::string> inherited_runtimes();
bool is_inherited_runtime(const std::string& directory);

/// An error that says how to start a daemon.
Failure no_daemon(std::string_view or_else);

/// The inherited links followed by `links`; fails if a process cannot hold so many. It also removes from the
/// environment the links that another Slurm job made, and those that a later link replaces.
Result<std::string> with_inherited_links(const std::string& links);

/// The interposer's path, if LD_PRELOAD can carry it.
Result<std::string> find_interposer();

Result<> check_interception(const std::string& name);
/// Checks the name, and puts it in this process's environment.
Result<> set_job(const std::string& job);

/// For a run that finds no daemon: warns if a killed one has left stacks. Returns links that keep the run out of the
/// directories beneath that daemon's stores.
std::string links_to_crashed_daemons();

}  // namespace weir::cli
