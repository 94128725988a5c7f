#include "guest/attach/probe.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

namespace weir::guest {

WEIR_USED_AT_START constinit std::atomic<uint32_t> safe_calls{0};

namespace {

constexpr unsigned optional_call_count = static_cast<unsigned>(OptionalCall::kcmp) + 1;
constexpr uint32_t all_calls = (1U << optional_call_count) - 1;

/// By /proc where it can, since prctl may be forbidden too.
[[gnu::noinline]] bool is_under_a_filter() {
  constexpr std::string_view name = "\nSeccomp:\t";
  std::array<char, 4096> text;
  const ScopedDescriptor file = open_scoped("/proc/thread-self/status", O_RDONLY);
  const long length = file ? system_call(SYS_read, file.get(), text.data(), text.size()) : 0;
  const std::string_view status{text.data(), static_cast<size_t>(std::max(length, 0L))};
  const std::string_view line = tail_of(status, status.find(name));
  return line.size() > name.size() ? line[name.size()] != '0' : system_call(SYS_prctl, PR_GET_SECCOMP) != 0;
}

bool child_survives(FunctionRef<void()> attempt) {
  const auto attempt_with_no_core_file = [&] {
    system_call(SYS_prctl, PR_SET_DUMPABLE, 0);
    attempt();
  };
  return run_in_hidden_child(attempt_with_no_core_file) == 0;
}

void try_optional(unsigned call) {
  switch (static_cast<OptionalCall>(call)) {
    case OptionalCall::statx: return try_calls({SYS_statx});
    case OptionalCall::openat2: return try_calls({SYS_openat2});
    case OptionalCall::mincore: return try_calls({SYS_mincore});
    case OptionalCall::close_range: return try_calls({SYS_close_range});
    case OptionalCall::pidfd_getfd: return try_calls({SYS_pidfd_open, SYS_pidfd_getfd});
    case OptionalCall::process_vm: return try_calls({SYS_process_vm_readv, SYS_process_vm_writev});
    case OptionalCall::ptrace: return try_calls({SYS_ptrace, SYS_signalfd4});
    case OptionalCall::timer_create: return try_calls({SYS_timer_create, SYS_timer_settime, SYS_timer_delete});
    case OptionalCall::preadv2: return try_calls({SYS_preadv2, SYS_madvise});
    case OptionalCall::kcmp: return try_calls({SYS_kcmp});
  }
}

}  // namespace

long run_in_hidden_child(FunctionRef<void()> work) {
  const uint64_t all_signals = UINT64_MAX;
  uint64_t mask = 0;
  system_call(SYS_rt_sigprocmask, SIG_SETMASK, &all_signals, &mask, sizeof mask);
  const long child = system_call(SYS_clone, 0, nullptr);
  if (child == 0) {
    work();
    system_call(SYS_exit_group, 0);
  }
  int status = SIGKILL;  // If another thread reaps the child.
  if (child > 0) uninterrupted(SYS_wait4, child, &status, __WCLONE, nullptr);
  system_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
  return child > 0 ? status : child;
}

bool is_next_child_process_one() {
  FixedText<64> own;
  FixedText<64> theirs;
  read_link("/proc/self/ns/pid", own);
  read_link("/proc/self/ns/pid_for_children", theirs);
  return own.view() != theirs.view();
}

bool survives(FunctionRef<void()> attempt) { return !is_under_a_filter() || child_survives(attempt); }

void try_calls(std::initializer_list<long> numbers) {
  // No descriptor, process, flag or address.
  constexpr long bad = 0x7fff'ffff'7fff'ffff;
  for (const long number : numbers) system_call(number, bad, bad, bad, bad, bad, bad);
}

uint32_t find_safe_calls() {
  const auto try_all = [] {
    for (unsigned call = 0; call < optional_call_count; ++call) try_optional(call);
  };
  if (!is_under_a_filter()) return all_calls;
  if (is_next_child_process_one()) return 0;
  if (child_survives(try_all)) return all_calls;
  uint32_t safe = 0;
  for (unsigned call = 0; call < optional_call_count; ++call) {
    if (child_survives([=] { try_optional(call); })) safe |= 1U << call;
  }
  return safe;
}

uint32_t safe_calls_without_probing(std::span<const Link> links) {
  if (!links.empty() && links.back().safe_calls != 0) return links.back().safe_calls;
  return is_under_a_filter() ? 0 : all_calls;
}

}  // namespace weir::guest
