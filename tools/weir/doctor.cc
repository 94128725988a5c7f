#include <linux/capability.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "guest/attach/filter.hpp"
#include "guest/attach/launch.hpp"
#include "guest/attach/program.hpp"
#include "tools/weir/kernel_features.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/link_text.hpp"
#include "tools/weir/run/process_tree.hpp"
#include "tools/weir/table.hpp"

namespace weir::cli {
namespace {

std::string error_text(long negated_errno) { return std::generic_category().message(static_cast<int>(-negated_errno)); }

bool has_capability(unsigned capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return system_call(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective >> capability & 1U) != 0;
}

/// 0 if the file is missing.
int first_digit_in(const char* path) {
  char digit = '0';
  std::ignore = ::read(guest::open_scoped(path, O_RDONLY).get(), &digit, 1);
  return digit - '0';
}

std::string kernel_release() {
  utsname names{};
  ::uname(&names);
  return names.release;
}

/// Why no filter can be installed; empty if one can.
std::string obstacle_to_filter(const std::string& interposer) {
  guest::PathText supervisor;
  guest::append_supervisor_path(interposer, supervisor);
  if (::access(supervisor.c_str(), X_OK) != 0) return fmt::format("cannot run {}", in_quotes(supervisor.view()));
  return std::string{guest::obstacle_to_filtering()};
}

Finding shared_memory() {
  const std::string directory = private_directories_parent();
  struct statvfs space {};
  if (::access(directory.c_str(), W_OK) != 0 || ::statvfs(directory.c_str(), &space) != 0) {
    return {"private runtimes", false, fmt::format("cannot write in {}", directory)};
  }
  return {"private runtimes", true,
          fmt::format("{} free in {}", rounded_bytes(static_cast<double>(space.f_bavail * space.f_frsize)), directory)};
}

Finding daemon() {
  const Result<std::optional<Daemon>> found = join_daemon();
  if (!found) return {"daemon", false, found.error().message};
  if (!*found) return {"daemon", false, "none runs, and a run with a limit needs none"};
  return {"daemon", true,
          fmt::format("at {}, with {} stacks that you may use", (*found)->address.directory,
                      (*found)->stacks.items.size())};
}

Finding fuse_mounts() {
  constexpr auto name = "FUSE mounts";
  if (::access("/dev/fuse", R_OK | W_OK) != 0) return {name, false, fmt::format("/dev/fuse: {}", error_text(-errno))};
  guest::PathText helper;
  if (!has_capability(CAP_SYS_ADMIN) && !guest::find_in_path("fusermount3", helper)) {
    return {name, false, "fusermount3 is not installed"};
  }
  return {name, true, "for the stores of `weir run`, and for `vfs: true` in a daemon with your rights"};
}

Finding memory_access() {
  const int scope = first_digit_in("/proc/sys/kernel/yama/ptrace_scope");
  if (scope == 0 || (scope < 3 && has_capability(CAP_SYS_PTRACE))) {
    return {"memory of filtered programs", true, "the supervisor can read paths, vectors and rings"};
  }
  return {"memory of filtered programs", false,
          fmt::format("Yama's ptrace_scope is {}: only plain reads and writes count in {}", scope,
                      scope == 1 ? "the children of a filtered program" : "a filtered program")};
}

std::vector<Finding> findings(const Result<std::string>& interposer) {
  const std::string obstacle = interposer ? obstacle_to_filter(*interposer) : "the interposer is missing";
  const bool keeps_rights = has_capability(CAP_SYS_ADMIN);
  const std::string unwatched{obstacle_to_watching()};
  std::vector<Finding> all{
      {"interposer", interposer.has_value(), interposer ? *interposer : interposer.error().message},
      {"seccomp notification", obstacle.empty(), obstacle.empty() ? "for static, Go and musl programs" : obstacle},
      {"setuid beneath a filter", keeps_rights,
       keeps_rights ? "with CAP_SYS_ADMIN, a filter needs no no_new_privs"
                    : "no_new_privs strips setuid and file capabilities from programs beneath a filtered one"},
      memory_access(),
      {"ungoverned bytes and --pace", unwatched.empty(), unwatched.empty() ? "from /proc/PID/io" : unwatched},
      shared_memory(),
      fuse_mounts(),
      daemon()};
  std::ranges::move(kernel_features(), std::back_inserter(all));
  return all;
}

/// Decides how a program would be governed, by the same steps as `weir run`.
Result<Value> examine(const std::string& name, guest::Interception interception, const std::string& interposer) {
  guest::PathText path;
  if (!guest::find_in_path(name.c_str(), path)) return bad_input({}, "no program is named {}", in_quotes(name));
  struct stat status {};
  if (::access(path.c_str(), X_OK) != 0 || ::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return bad_input({}, "{} is not a program that you can run", in_quotes(name));
  }
  guest::Inspection inspection = guest::inspect_program({.path = path.c_str()});
  guest::inspect_by_trial({.path = path.c_str()}, inspection);
  const std::string no_filter = obstacle_to_filter(interposer);
  if (interception == guest::Interception::seccomp && !no_filter.empty()) {
    return fail("--intercept seccomp: {}", no_filter);
  }
  guest::MessageText obstacle;
  const guest::Door door = guest::choose_door(inspection, interception,
                                              {.interposer = interposer, .obstacle_to_filter = no_filter}, obstacle);

  std::string way = "none";
  std::string reason{obstacle.view()};
  if (reason.empty() && door == guest::Door::interposer) {
    way = "preload";
    reason = "it calls the kernel through the GNU C library";
  } else if (reason.empty()) {
    way = "seccomp";
    reason = inspection.bypasses_libc ? inspection.obstacle : "--intercept seccomp asks for it";
  }
  return Value::map({{"path", path.view()},
                     {"executable", inspection.culprit.view()},
                     {"intercept", way},
                     {"reason", reason},
                     {"no_new_privs", door == guest::Door::filter && !has_capability(CAP_SYS_ADMIN)}});
}

std::string describe(const Value& program) {
  const std::string& path = text_at(program, "path");
  const std::string& executable = text_at(program, "executable");
  const std::string& way = text_at(program, "intercept");
  return fmt::format(
      "{}{} would {}: {}\n{}", printable(path),
      executable == path ? "" : fmt::format(", run by {},", printable(executable)),
      way == "none" ? "not be governed" : "be governed by " + way, text_at(program, "reason"),
      flag_at(program, "no_new_privs") ? "It and all that it starts would lose setuid and file capabilities.\n" : "");
}

Result<int> diagnose(const Arguments& arguments) {
  const std::string way = arguments.value("--intercept").value_or("auto");
  WEIR_TRY(check_interception(way));
  const Result<std::string> interposer = find_interposer();
  Value program;
  if (const auto name = arguments.value("PROGRAM")) {
    const std::string path = WEIR_TRY(interposer);
    program = WEIR_TRY(examine(*name, guest::interception_named(way), path));
  }
  Value report = Value::map({{"version", 1}, {"kernel", kernel_release()}});
  Value checks = Value::list();
  Table table;
  for (const auto& [name, is_available, detail] : findings(interposer)) {
    checks.items.push_back(Value::map({{"name", name}, {"available", is_available}, {"detail", detail}}));
    table.add({name, is_available ? "yes" : "no", detail});
  }
  report.add("checks", std::move(checks));
  if (!program.is_null()) report.add("program", program);
  if (print_if_json(arguments, report)) return 0;
  print(fmt::format("Linux {}\n\n{}{}", printable(kernel_release()), table.text(),
                    program.is_null() ? "" : '\n' + describe(program)));
  return 0;
}

const Registration registration{{
    .name = "doctor",
    .summary = "Say what this kernel and these rights allow, and how a program would be governed",
    .example = "weir doctor\nweir doctor restic",
    .options = {{"--intercept", "WAY", "As for `weir run`: auto, preload or seccomp", false, "auto preload seccomp"},
                json_option},
    .operands = {{"PROGRAM", "A path, or a name to find in PATH", Operand::Count::optional}},
    .run = diagnose,
}};

}  // namespace
}  // namespace weir::cli
