// Finds out whether a program that may be executed but not read is static. Only the kernel can read it, so a traced
// child execs it, and is killed before the program's first instruction.
#include "guest/attach/program.hpp"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

#include "guest/attach/filter.hpp"
#include "guest/attach/probe.hpp"

namespace weir::guest {
namespace {

/// An exit status.
enum class Verdict : uint8_t { unknown, has_loader, is_static, cannot_start };

[[noreturn]] void end_with(Verdict verdict) {
  for (;;) system_call(SYS_exit_group, static_cast<int>(verdict));
}

[[noreturn]] void exec_traced(const Program& program) {
  // The SIGTRAP of a traced exec is what stops it.
  const uint64_t all_but_trap = ~(uint64_t{1} << (SIGTRAP - 1U));
  system_call(SYS_rt_sigprocmask, SIG_SETMASK, &all_but_trap, nullptr, sizeof all_but_trap);
  if (system_call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) != 0 || system_call(SYS_ptrace, PTRACE_TRACEME) != 0) {
    end_with(Verdict::unknown);
  }
  const std::array<const char*, 2> words{program.path, nullptr};
  if (program.working_directory != AT_FDCWD) system_call(SYS_fchdir, program.working_directory);
  system_call(SYS_execveat, program.directory, program.path, words.data(), &words[1], AT_EMPTY_PATH);
  end_with(Verdict::cannot_start);
}

/// VmLib is the code beyond the program's own: the few pages of the vDSO, and the loader if there is one.
Verdict verdict_on(long process) {
  constexpr std::string_view name = "\nVmLib:";
  constexpr unsigned least_loader_kib = 64;
  FixedText<32> path;
  const ScopedDescriptor file = open_scoped((path << "/proc/" << process << "/status").c_str(), O_RDONLY);
  std::array<char, 4096> text;
  const long length = file ? system_call(SYS_read, file.get(), text.data(), text.size()) : 0;
  std::string_view rest{text.data(), static_cast<size_t>(std::max(length, 0L))};
  rest = tail_of(tail_of(rest, rest.find(name)), name.size());
  rest = tail_of(rest, rest.find_first_not_of(" \t"));
  unsigned size_kib = 0;
  if (std::from_chars(rest.data(), rest.data() + rest.size(), size_kib).ec != std::errc{}) return Verdict::unknown;
  return size_kib >= least_loader_kib ? Verdict::has_loader : Verdict::is_static;
}

[[noreturn]] void trace(const Program& program) {
  const long child = system_call(SYS_clone, 0, nullptr);
  if (child == 0) exec_traced(program);
  int status = 0;
  if (child < 0 || system_call(SYS_wait4, child, &status, __WALL, nullptr) != child) end_with(Verdict::unknown);
  if (!WIFSTOPPED(status)) end_with(WIFEXITED(status) ? static_cast<Verdict>(WEXITSTATUS(status)) : Verdict::unknown);
  const Verdict verdict = WSTOPSIG(status) == SIGTRAP ? verdict_on(child) : Verdict::unknown;
  system_call(SYS_kill, child, SIGKILL);
  system_call(SYS_wait4, child, nullptr, __WALL, nullptr);
  end_with(verdict);
}

Verdict try_exec(const Program& program) {
  if (*program.path != '\0' && !may_execute(program.base(), program.path)) return Verdict::cannot_start;
  if (!may_call(OptionalCall::ptrace) || !has_own_proc() || is_next_child_process_one()) return Verdict::unknown;
  // A process that has called exec always ends with SIGCHLD. So its parent is a tracer process with no exit signal.
  const long status = run_in_hidden_child([&] { trace(program); });
  return status >= 0 && WIFEXITED(status) ? static_cast<Verdict>(WEXITSTATUS(status)) : Verdict::unknown;
}

}  // namespace

void inspect_by_trial(const Program& program, Inspection& inspection) {
  if (!inspection.is_unreadable || !inspection.obstacle.empty()) return;
  const Verdict verdict = try_exec(program);
  if (verdict == Verdict::is_static) inspection.obstacle = "it is statically linked, and its user may not read it";
  if (verdict == Verdict::unknown) inspection.obstacle = "its user may not read it, so it may be statically linked";
}

}  // namespace weir::guest
