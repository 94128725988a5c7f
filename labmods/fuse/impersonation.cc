// libc's setresuid, setresgid and setgroups change every thread, so this file makes the system calls directly.
#include "impersonation.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "base/processes.hpp"

namespace weir::fuse_door {
namespace {

struct Daemon {
  Daemon() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    constexpr unsigned needed = CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID);
    can_change =
        own.user == 0 && ::syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & needed) == needed;
  }

  Credentials own{::geteuid(), ::getegid(), own_credentials().other_groups};
  bool can_change = false;
};

const Daemon& this_daemon() {
  static const Daemon daemon;
  return daemon;
}

bool set_groups(const Credentials& wanted) {
  return ::syscall(SYS_setgroups, wanted.other_groups.size(), wanted.other_groups.data()) == 0 &&
         ::syscall(SYS_setresgid, -1, wanted.group, -1) == 0;
}

/// Sets the effective user, and not only the fsuid, because that also drops the right to exceed a quota.
bool set_user(const Credentials& wanted) { return ::syscall(SYS_setresuid, -1, wanted.user, -1) == 0; }

/// Raises the caller's file capabilities, such as a backup agent has. The next change of user drops them again.
void raise_capabilities(uint64_t wanted) {
  constexpr uint32_t over_files = CAP_TO_MASK(CAP_CHOWN) | CAP_TO_MASK(CAP_DAC_OVERRIDE) |
                                  CAP_TO_MASK(CAP_DAC_READ_SEARCH) | CAP_TO_MASK(CAP_FOWNER) | CAP_TO_MASK(CAP_FSETID);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if ((wanted & over_files) == 0 || ::syscall(SYS_capget, &header, sets.data()) != 0) return;
  sets[0].effective |= static_cast<uint32_t>(wanted) & over_files & sets[0].permitted;
  ::syscall(SYS_capset, &header, sets.data());
}

}  // namespace

Impersonation::Impersonation(const Credentials& caller) {
  const Daemon& daemon = this_daemon();
  is_caller_ = daemon.can_change || caller.user == daemon.own.user;
  if (!daemon.can_change || (caller.user == daemon.own.user && caller.group == daemon.own.group)) return;
  if (::syscall(SYS_setresgid, -1, caller.group, -1) != 0) {
    error_ = errno;
    return;
  }
  has_changed_ = true;
  if (!set_groups(caller) || !set_user(caller)) error_ = errno;
  if (error_ == 0 && caller.user != 0) raise_capabilities(caller.capabilities);
}

void Impersonation::end() {
  const int saved_errno = errno;
  if (own_umask_ >= 0) ::umask(static_cast<mode_t>(std::exchange(own_umask_, -1)));
  if (std::exchange(has_changed_, false)) {
    // Abort on failure: this thread will run modules and serve other callers, and must not do so as this caller.
    if (!set_user(this_daemon().own) || ::syscall(SYS_setresgid, -1, this_daemon().own.group, -1) != 0) std::abort();
    set_groups(this_daemon().own);
  }
  errno = saved_errno;
}

/// Sets a real umask, because the file system decides whether it applies: under a default access list it does not.
bool Impersonation::set_umask(mode_t mask) {
  thread_local bool has_own_umask = false;
  has_own_umask = has_own_umask || ::unshare(CLONE_FS) == 0;
  if (has_own_umask) own_umask_ = static_cast<int>(::umask(mask));
  return has_own_umask;
}

}  // namespace weir::fuse_door
