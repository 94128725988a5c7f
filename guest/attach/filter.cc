#include "guest/attach/filter.hpp"

#include <alloca.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "guest/attach/kernel_version.hpp"
#include "guest/attach/probe.hpp"

namespace weir::guest {
namespace {

constexpr unsigned filter_flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_TSYNC |
                                  SECCOMP_FILTER_FLAG_TSYNC_ESRCH | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
constexpr unsigned killable_flags = filter_flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

/// The kernel looks at the flags before it looks for the program, so it answers EFAULT to those that it knows.
long try_flags(unsigned flags) { return system_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, nullptr); }

/// A message of one byte with room for a descriptor.
struct Envelope {
  char byte = 0;
  iovec text{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{nullptr, 0, &text, 1, control.data(), control.size(), 0};
};

/// Keeps no descriptor or directory of the program's, and takes none of the signals meant for its job.
[[noreturn]] void become_service(int socket, const char* path, const char* role, char* const* environment) {
  // Not a session of its own: the scheduler groups by session, and a switch between two groups costs more.
  system_call(SYS_setpgid, 0, 0);
  system_call(SYS_dup3, socket, service_socket, 0);
  system_call(SYS_fcntl, service_socket, F_SETFD, 0);
  const long null = system_call(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
  for (int stream = 0; stream < service_socket; ++stream) {
    system_call(SYS_dup3, null >= 0 ? null : service_socket, stream, 0);
  }
  close_from(service_socket + 1);
  system_call(SYS_chdir, "/");
  const std::array<const char*, 3> words{path, role, nullptr};
  system_call(SYS_execve, path, words.data(), environment);
  for (;;) system_call(SYS_exit_group, 1);
}

}  // namespace

bool has_own_proc() {
  FixedText<32> seen;
  FixedText<32> own;
  return read_link("/proc/self", seen) && seen.view() == (own << system_call(SYS_getpid)).view();
}

void append_supervisor_path(std::string_view interposer, PathText& path) {
  interposer.remove_suffix(base_name(interposer).size());
  path << interposer << "weir-supervisor";
}

ScopedDescriptor start_service(const Inheritance& inheritance, const char* role) {
  PathText path;
  append_supervisor_path(inheritance.interposer, path);
  const EnvironmentEdits edits{nullptr, inheritance, false};
  char* const* environment = edits.apply(alloca(edits.size()));
  std::array<int, 2> ends{};
  if (const long made = system_call(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
      made != 0) {
    return ScopedDescriptor{made};
  }
  ScopedDescriptor ours{ends[0]};
  const ScopedDescriptor theirs{ends[1]};

  const long status = run_in_hidden_child([&] {
    if (system_call(SYS_clone, SIGCHLD, nullptr) == 0) become_service(theirs.get(), path.c_str(), role, environment);
  });
  return status >= 0 ? std::move(ours) : ScopedDescriptor{status};
}

std::string_view obstacle_to_filtering() {
  if (!has_own_proc()) return "seccomp notification needs the /proc of this pid namespace";
  if (is_next_child_process_one()) return "a supervisor would become process 1 of its new pid namespace";
  const long result = survives([] { try_flags(filter_flags); }) ? try_flags(filter_flags) : -EPERM;
  // 5.7 and 5.8 take the flags, but cannot hand a descriptor over.
  if (result == -EINVAL || !is_linux_at_least(5, 9)) return "seccomp notification needs Linux 5.9 or later";
  if (result != -EFAULT) return "seccomp notification is forbidden here";
  const auto try_supervisors_calls = [] {
    try_calls({SYS_socketpair, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_setpgid, SYS_prlimit64,
               SYS_memfd_create, SYS_ftruncate, SYS_eventfd2, SYS_pipe2, poll_call, SYS_ioctl, SYS_kill, SYS_tkill,
               SYS_readlinkat});
  };
  return survives(try_supervisors_calls) ? "" : "a seccomp filter above Weir forbids calls that its supervisor needs";
}

bool has_killable_waits() { return try_flags(killable_flags) == -EFAULT; }

std::string_view install_filter(const sock_fprog& program, const char* role, const Inheritance& inheritance) {
  if (const std::string_view obstacle = obstacle_to_filtering(); !obstacle.empty()) return obstacle;
  const ScopedDescriptor socket = start_service(inheritance, role);
  pid_t supervisor = 0;
  if (!socket || uninterrupted(SYS_recvfrom, socket.get(), &supervisor, sizeof supervisor, 0) != sizeof supervisor) {
    return "Weir's supervisor could not be started";
  }
  // For Yama, which otherwise lets only ancestors read this process's memory.
  system_call(SYS_prctl, PR_SET_PTRACER, supervisor);

  const unsigned flags = has_killable_waits() ? killable_flags : filter_flags;
  const auto install = [&] { return system_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program); };
  long result = install();
  // With CAP_SYS_ADMIN the first try succeeds, and setuid programs keep their rights.
  if (result == -EACCES && system_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1) == 0) result = install();
  if (result == -EBUSY) return "another seccomp listener is in charge of it";
  if (result < 0) return "the kernel refused a seccomp filter";

  const ScopedDescriptor listener{result};
  const int number = listener.get();
  Envelope envelope;
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof number);
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  uninterrupted(SYS_sendmsg, socket.get(), &envelope.message, MSG_NOSIGNAL, listener_mark);
  return {};
}

ScopedDescriptor await_listener() {
  const ScopedDescriptor socket{service_socket};
  const auto own = static_cast<pid_t>(system_call(SYS_getpid));
  system_call(SYS_sendto, socket.get(), &own, sizeof own, MSG_NOSIGNAL);
  Envelope envelope;
  int listener = -EPIPE;
  if (uninterrupted(SYS_recvmsg, socket.get(), &envelope.message, MSG_CMSG_CLOEXEC) > 0) {
    if (const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message)) {
      std::memcpy(&listener, CMSG_DATA(header), sizeof listener);
    }
  }
  return ScopedDescriptor{listener};
}

}  // namespace weir::guest
