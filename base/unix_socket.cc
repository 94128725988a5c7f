#include "base/unix_socket.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <thread>

#include "base/messages.hpp"

namespace weir {
namespace {

constexpr size_t longest_address = sizeof(sockaddr_un::sun_path) - 1;

using SocketCall = int (*)(int, const sockaddr*, socklen_t);

Result<Descriptor> new_socket() {
  Descriptor socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!socket) return system_failure("cannot make a socket");
  return socket;
}

bool call_with_address(SocketCall call, const Descriptor& socket, std::string_view name) {
  if (name.size() > longest_address) {
    errno = ENAMETOOLONG;
    return false;
  }
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  name.copy(address.sun_path, name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

/// A long path is reached through a descriptor of its directory.
bool call_with_path(SocketCall call, const Descriptor& socket, const std::filesystem::path& path) {
  if (path.native().size() <= longest_address) return call_with_address(call, socket, path.native());
  const Descriptor directory{::open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (!directory) return false;
  const std::filesystem::path shortcut = link_in_proc(directory.get());
  const bool has_proc = ::access(shortcut.c_str(), F_OK) == 0;
  return call_with_address(call, socket, has_proc ? (shortcut / path.filename()).native() : path.native());
}

bool has_event(int socket, short event) {
  pollfd watched{.fd = socket, .events = event, .revents = 0};
  return ::poll(&watched, 1, 0) > 0;
}

}  // namespace

Result<Descriptor> listen_at(const std::filesystem::path& path) {
  const std::string action = fmt::format("cannot listen at {}", printable(path.native()));
  Descriptor socket = WEIR_TRY(new_socket());
  if ((::unlink(path.c_str()) != 0 && errno != ENOENT) || !call_with_path(::bind, socket, path) ||
      ::chmod(path.c_str(), 0666) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    return system_failure(action);
  }
  return socket;
}

Result<Descriptor> listen_abstract(std::string_view name) {
  const std::string action = fmt::format("cannot listen at @{}", printable(name));
  Descriptor socket = WEIR_TRY(new_socket());
  if (!call_with_address(::bind, socket, '\0' + std::string{name}) || ::listen(socket.get(), SOMAXCONN) != 0) {
    return system_failure(action);
  }
  return socket;
}

bool has_hung_up(int socket) { return has_event(socket, 0); }
bool has_stopped_sending(int socket) { return has_event(socket, POLLRDHUP); }

ssize_t send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors) {
  iovec whole{const_cast<char*>(bytes.data()), bytes.size()};
  std::vector<char> control(descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes()));
  msghdr message{nullptr, 0, &whole, 1, control.data(), control.size(), 0};
  if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

Result<Descriptor> connect_abstract(std::string_view name) {
  Descriptor socket = WEIR_TRY(new_socket());
  if (call_with_address(::connect, socket, '\0' + std::string{name})) return socket;
  return system_failure("cannot connect to @{}", printable(name));
}

Result<Descriptor> connect_to(const std::filesystem::path& path, Duration timeout) {
  const std::string action = fmt::format("cannot connect to {}", printable(path.native()));
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  Descriptor socket = WEIR_TRY(new_socket());
  while (!call_with_path(::connect, socket, path)) {
    if (errno == ENOENT || errno == ECONNREFUSED || errno == ENOTDIR) {
      return fail(Fault::not_found, "nothing listens at {}", printable(path.native()));
    }
    // The kernel has no event for room in a listener's queue.
    if (errno != EAGAIN || std::chrono::steady_clock::now() >= deadline) return system_failure(action);
    std::this_thread::sleep_for(5ms);
  }
  return socket;
}

}  // namespace weir
