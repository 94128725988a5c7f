#include "filter_program.hpp"

#include <linux/fs.h>
#include <sched.h>
#include <seccomp.h>
#include <unistd.h>

#include "guest/arch/system_call_table.hpp"
#include "guest/attach/filter.hpp"

namespace weir::supervisor {
namespace {

/// These change a file, even through a descriptor that is open only for reading.
constexpr std::array<uint32_t, 8> changing_ioctls{
    FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION,    FICLONE,
    FICLONERANGE,    FIDEDUPERANGE,     FS_IOC_ENABLE_VERITY, FS_IOC_SET_ENCRYPTION_POLICY};

constexpr std::array<uint32_t, 6> lock_commands{F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW};

bool add_rules_for(scmp_filter_ctx filter, int number, bool has_cache) {
  const auto notify = [&] { return seccomp_rule_add_array(filter, SCMP_ACT_NOTIFY, number, 0, nullptr) == 0; };
  const auto notify_if = [&](scmp_arg_cmp condition) {
    return seccomp_rule_add_array(filter, SCMP_ACT_NOTIFY, number, 1, &condition) == 0;
  };
  switch (number) {
    // Neither matters when it only asks, or only waits.
    case SYS_rt_sigaction:
    case SYS_io_uring_enter: return notify_if({1, SCMP_CMP_NE, 0, 0});
    case SYS_mmap: return notify_if({3, SCMP_CMP_MASKED_EQ, MAP_ANONYMOUS, 0});
    case SYS_lseek:
      // All but the probe, whose descriptor is negative.
      if (has_cache) return notify_if({0, SCMP_CMP_MASKED_EQ, 1U << 31U, 0});
      // The others do not depend on what the file holds.
      return std::ranges::all_of(std::array<uint32_t, 3>{SEEK_END, SEEK_DATA, SEEK_HOLE}, [&](uint32_t whence) {
        return notify_if({2, SCMP_CMP_MASKED_EQ, UINT32_MAX, whence});
      });
    case SYS_clone: return has_cache ? notify() : notify_if({0, SCMP_CMP_MASKED_EQ, CLONE_FILES, 0});
    case SYS_sendmsg: return !has_cache || notify_if({3, SCMP_CMP_NE, guest::listener_mark, 0});
    case SYS_sendmmsg:
    case SYS_dup:
    case legacy_call::dup2:
    case SYS_dup3: return !has_cache || notify();
    case SYS_fcntl:
      if (has_cache && !(notify_if({1, SCMP_CMP_MASKED_EQ, UINT32_MAX, F_DUPFD}) &&
                         notify_if({1, SCMP_CMP_MASKED_EQ, UINT32_MAX, F_DUPFD_CLOEXEC})))
        return false;
      return std::ranges::all_of(lock_commands, [&](uint32_t command) {
        return notify_if({1, SCMP_CMP_MASKED_EQ, UINT32_MAX, command});
      });
    case SYS_ioctl:
      return std::ranges::all_of(changing_ioctls, [&](uint32_t request) {
        return notify_if({1, SCMP_CMP_MASKED_EQ, UINT32_MAX, request});
      });
    default: return notify();
  }
}

bool add_rules(scmp_filter_ctx filter, bool has_cache) {
  const scmp_arg_cmp is_probe{0, SCMP_CMP_MASKED_EQ, UINT32_MAX, static_cast<uint32_t>(guest::probe_descriptor)};
  const uint32_t probe_answer = SCMP_ACT_ERRNO(guest::probe_errno(guest::Filter::whole));
  // A 32-bit program has other numbers. It runs as it is, and is named when it starts.
  return seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW) == 0 &&
         seccomp_rule_add_array(filter, probe_answer, SYS_lseek, 1, &is_probe) == 0 &&
         std::ranges::all_of(governed_calls(),
                             [&](const CallShape& shape) { return add_rules_for(filter, shape.number, has_cache); });
}

}  // namespace

/// libseccomp 2.5 cannot load a filter with the flags that Weir needs, so it only compiles it.
std::vector<sock_filter> whole_filter(bool has_cache) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return {};
  const guest::ScopedDescriptor reading{ends[0]};
  const guest::ScopedDescriptor writing{ends[1]};
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  const bool is_made =
      filter != nullptr && add_rules(filter, has_cache) && seccomp_export_bpf(filter, writing.get()) == 0;
  seccomp_release(filter);
  std::vector<sock_filter> program(BPF_MAXINSNS);
  const ssize_t size = is_made ? ::read(reading.get(), program.data(), program.size() * sizeof(sock_filter)) : 0;
  program.resize(static_cast<size_t>(std::max<ssize_t>(size, 0)) / sizeof(sock_filter));
  return program;
}

}  // namespace weir::supervisor
