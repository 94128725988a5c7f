#include "guest/attach/launch.hpp"

#include <alloca.h>
#include <unistd.h>

#include "guest/attach/control_call.hpp"
#include "guest/attach/filter.hpp"

namespace weir::guest {
namespace {

struct LaunchPlan {
  bool is_allowed = true;
  Door door = Door::interposer;
  bool wants_interposer = true;
};

bool is_readable(std::string_view file) {
  PathText path;
  return !(path << file).view().starts_with('/') || bare_access(path.c_str(), R_OK) == 0;
}

/// Why a program that needs the filter is not given it; empty if it is.
std::string_view obstacle_to_filter(const Inspection& inspection, Interception interception,
                                    const Inheritance& inheritance) {
  if (interception == Interception::preload) return "--intercept preload allows no filter";
  if (!inheritance.obstacle_to_filter.empty()) return inheritance.obstacle_to_filter;
  if (inheritance.is_confined) return "it is under a seccomp filter of another's";
  if (current_filter() == Filter::rings) return "a filter for io_uring has the one listener that it may have";
  return inspection.rights.empty() ? "" : "a filter would take away its rights; --intercept seccomp does so";
}

// A function of its own, so that its buffers have left the stack before the environment is built there.
[[gnu::noinline]] LaunchPlan examine(const Runtimes& runtimes, const Inheritance& inheritance, Program program) {
  PathText path;
  if (program.path == nullptr) return {};
  Program found = program;
  if (program.is_searched_for) {
    if (!find_in_path(program.path, path, program.working_directory)) return {};
    found.path = path.c_str();
  }
  Inspection inspection = inspect_program(found);
  const bool is_exempt =
      std::ranges::all_of(runtimes.links(), [&](const Link& link) { return link.exempts(program.path); });
  if (!is_exempt) inspect_by_trial(found, inspection);
  Interception interception = runtimes.interception();
  if (is_exempt && interception == Interception::automatic) interception = Interception::preload;
  Inheritance circumstances = inheritance;
  if (program.directory != AT_FDCWD && *found.path != '/')
    circumstances.obstacle_to_filter = "it is run from a descriptor";

  MessageText obstacle;
  const Door door = choose_door(inspection, interception, circumstances, obstacle);
  // The caller must get the errno if the program cannot start. The launcher could only print it.
  if (door == Door::filter && !may_execute(found.base(), found.path)) return {};
  return {.is_allowed = obstacle.size() == 0 || is_exempt ||
                        tolerate_ungoverned(runtimes, inspection.culprit.view(), obstacle.view()),
          .door = door,
          .wants_interposer = door != Door::filter && !inspection.rejects_interposer};
}

int start_announced(const Runtimes& runtimes, FunctionRef<int()> start) {
  runtimes.announce_arrival();
  const int error = start();
  if (error != 0) runtimes.cancel_arrival();
  return error;
}

/// Only a process itself can install its filter, and posix_spawn runs no code of Weir's in the child. So the
/// supervisor's executable is started in the program's place, and becomes the program.
[[gnu::noinline]] int start_filtered(const Runtimes& runtimes, std::string_view interposer, Program program,
                                     EnvironmentEdits& edits, Start start) {
  PathText path;
  PathText launcher;
  if (!program.is_searched_for || !find_in_path(program.path, path, program.working_directory)) path << program.path;
  edits.add(launch_variable, {path.view().find('/') == std::string_view::npos ? "./" : "", path.view()});
  append_supervisor_path(interposer, launcher);
  char* const* environment = edits.apply(alloca(edits.size()));
  return start_announced(runtimes, [&] { return start(launcher.c_str(), environment); });
}

/// The descendants of a static program may be governed, so the runtimes must outlive it though it never attaches.
int start_holding(const Runtimes& runtimes, size_t link, FunctionRef<int()> start) {
  if (link == runtimes.links().size()) return start();
  const ScopedDescriptor hold = runtimes.lend_hold(link);
  return start_holding(runtimes, link + 1, start);
}

}  // namespace

bool tolerate_ungoverned(const Runtimes& runtimes, std::string_view program, std::string_view obstacle,
                         FunctionRef<void(std::string_view)> tell) {
  bool is_news = false;
  bool is_forbidden = false;
  for (const Link& link : runtimes.links()) {
    if (link.exempts(program)) continue;
    is_news = report_ungoverned(link, program, obstacle) || is_news;
    is_forbidden = is_forbidden || link.is_strict;
  }
  if (is_news || is_forbidden) {
    MessageText message;
    message.append_escaped(program) << (is_forbidden ? " cannot be governed: " : " is not governed: ") << obstacle;
    if (is_forbidden) message << "; --strict refuses it";
    if (base_name(program) == "sudo") message << "; put sudo first: sudo weir run ... -- CMD";
    tell(message.view());
  }
  return !is_forbidden;
}

Door choose_door(Inspection& inspection, Interception interception, const Inheritance& inheritance,
                 MessageText& obstacle) {
  if (!is_readable(inheritance.interposer)) {
    if (inspection.obstacle.empty()) inspection.obstacle = "its user cannot read the interposer's file";
    inspection.rejects_interposer = true;
    obstacle << inspection.obstacle;
    return Door::none;
  }
  if (interception == Interception::seccomp && inheritance.obstacle_to_filter.empty()) {
    if (inspection.is_foreign) obstacle << inspection.obstacle;
    return Door::filter;
  }
  if (inspection.obstacle.empty()) return Door::interposer;
  const std::string_view cause =
      inspection.bypasses_libc ? obstacle_to_filter(inspection, interception, inheritance) : "";
  if (inspection.bypasses_libc && cause.empty()) return Door::filter;
  obstacle << inspection.obstacle << (cause.empty() ? "" : ", and ") << cause;
  return Door::none;
}

std::optional<int> launch(const Runtimes& runtimes, const Inheritance& inheritance, Program program,
                          char* const* environment, Start start) {
  // Beneath the whole filter, the supervisor examines each program.
  const bool is_filtered = !inheritance.is_confined && current_filter() == Filter::whole;
  const LaunchPlan plan =
      is_filtered ? LaunchPlan{.door = Door::none, .wants_interposer = false} : examine(runtimes, inheritance, program);
  if (!plan.is_allowed) return std::nullopt;
  EnvironmentEdits edits{environment, inheritance, plan.wants_interposer};
  if (plan.door == Door::filter) return start_filtered(runtimes, inheritance.interposer, program, edits, start);
  if (!edits.all().empty()) environment = edits.apply(alloca(edits.size()));
  const auto start_itself = [&] { return start(nullptr, environment); };
  if (plan.door == Door::interposer) return start_announced(runtimes, start_itself);
  return plan.wants_interposer || is_filtered ? start_holding(runtimes, 0, start_itself) : start_itself();
}

}  // namespace weir::guest
