#include "tools/weir/service_manager.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "base/processes.hpp"
#include "base/random.hpp"
#include "base/unix_socket.hpp"
#include "guest/attach/fixed_text.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

constexpr const char* notify_variable = "NOTIFY_SOCKET";
constexpr int first_activated_socket = 3;
/// SCM_MAX_FD.
constexpr size_t most_descriptors = 253;

bool is_descendant(pid_t process, pid_t ancestor) {
  while (process > 1 && process != ancestor)
    process = static_cast<pid_t>(parent_process(static_cast<uint32_t>(process)));
  return process == ancestor;
}

/// Many daemons send their own MAINPID. The manager would then refuse the notifications that this process forwards.
std::string with_main_process(std::string_view text, pid_t command, pid_t main_process) {
  const std::string claim = "MAINPID=" + std::to_string(command);
  if (text.find(claim) == std::string_view::npos) return std::string{text};
  std::string changed;
  while (!text.empty()) {
    const std::string_view line = guest::take_until(text, "\n");
    if (line.starts_with("MAINPIDFD")) continue;
    changed.append(line == claim ? "MAINPID=" + std::to_string(main_process) : std::string{line}).append("\n");
  }
  return changed;
}

/// False if there is a manager, and it cannot be told. Without libsystemd, which every `weir run` would have to load.
bool notify_service_manager(std::string_view text, std::span<const int> descriptors = {}) {
  const char* variable = std::getenv(notify_variable);
  if (variable == nullptr) return true;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = std::string_view{variable}.copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  const Descriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  constexpr timeval timeout{5, 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
  return ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), size) == 0 &&
         send_with_descriptors(socket.get(), text, descriptors) >= 0;
}

}  // namespace

Result<ServiceManagerLink> ServiceManagerLink::create() {
  ServiceManagerLink link;
  const std::string name = environment_variable(notify_variable);
  if (!name.starts_with('/') && !name.starts_with('@')) return link;
  link.socket_ = Descriptor{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  const int on = 1;
  // A file if the manager's socket is a file, since only a file can be reached from another network namespace.
  if (::setsockopt(link.socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      !((name.starts_with('/') && link.bind_to_file()) || link.bind_to_abstract_name())) {
    return system_failure("cannot make a socket for the command's notifications");
  }
  return link;
}

void ServiceManagerLink::RemoveFile::operator()(const std::string* path) const {
  ::unlink(path->c_str());
  delete path;
}

bool ServiceManagerLink::bind_to_file() {
  const std::string path = private_directories_parent() / ("weir-notify-" + random_text(16));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.copy(address.sun_path, sizeof address.sun_path - 1) < path.size() ||
      ::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return false;
  }
  file_.reset(new std::string{path});
  // The command may change user. `relay` checks each sender.
  ::chmod(path.c_str(), 0666);
  socket_name_ = path;
  return true;
}

bool ServiceManagerLink::bind_to_abstract_name() {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = sizeof address;
  // With no name given, the kernel chooses one.
  if (::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address.sun_family) != 0 ||
      ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return false;
  }
  socket_name_ = '@' + std::string{&address.sun_path[1]};
  return true;
}

bool ServiceManagerLink::names_main_process(const char* name) const {
  return environment_variable(name) == std::to_string(main_process_);
}

void ServiceManagerLink::prepare_command() const {
  // LISTEN_PIDFDID is optional, and identifies the parent and not the command.
  if (names_main_process("LISTEN_PID")) ::unsetenv("LISTEN_PIDFDID");
  for (const char* name : {"LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"}) {
    if (names_main_process(name)) ::setenv(name, std::to_string(::getpid()).c_str(), 1);
  }
  if (socket_) ::setenv(notify_variable, socket_name_.c_str(), 1);
}

void ServiceManagerLink::close_activated_sockets() const {
  const long count =
      names_main_process("LISTEN_PID") ? std::strtol(environment_variable("LISTEN_FDS").c_str(), nullptr, 10) : 0;
  // Stops at a descriptor that closes on exec, as Weir's own do, in case the count is too high.
  for (int socket = first_activated_socket; socket - first_activated_socket < count && ::fcntl(socket, F_GETFD) == 0;) {
    ::close(socket++);
  }
}

void ServiceManagerLink::relay(pid_t command) const {
  // Not on the stack, whose limit may be as small as this.
  static std::array<char, 65536> text;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  while (socket_) {
    iovec whole{text.data(), text.size()};
    msghdr message{nullptr, 0, &whole, 1, control.data(), control.size(), 0};
    const ssize_t length = ::recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length < 0) return;
    ucred sender{0, uid_t(-1), gid_t(-1)};
    std::vector<int> descriptors;
    for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
      const size_t size = header->cmsg_len - CMSG_LEN(0);
      if (header->cmsg_type == SCM_CREDENTIALS) std::memcpy(&sender, CMSG_DATA(header), sizeof sender);
      if (header->cmsg_type != SCM_RIGHTS) continue;
      descriptors.resize(size / sizeof(int));
      std::memcpy(descriptors.data(), CMSG_DATA(header), size);
    }
    // Anybody can reach the socket.
    if (sender.uid == ::getuid() || sender.uid == 0 || is_descendant(sender.pid, command)) {
      const std::string_view received{text.data(), static_cast<size_t>(length)};
      notify_service_manager(with_main_process(received, command, main_process_), descriptors);
    }
    for (const int descriptor : descriptors) ::close(descriptor);
  }
}

void announce_readiness() {
  if (!notify_service_manager("READY=1"))
    log_line("cannot tell the service manager at NOTIFY_SOCKET that this is ready");
}

}  // namespace weir::cli
