#include "guest/attach/control_call.hpp"

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include <cerrno>

#include "guest/attach/deadline.hpp"
#include "guest/attach/stacks.hpp"

namespace weir::guest {
namespace {

/// A runtime that is stopped must not hang the programs under it.
constexpr Duration usual_timeout = 2s;
constexpr timeval one_sleep{0, Deadline::longest_sleep / 1us};

using Line = FixedText<1536>;

/// For a call on a socket whose timeout is `one_sleep`. A signal neither ends the wait nor starts it again.
template <class... Arguments>
long until(Deadline& deadline, long number, Arguments... arguments) {
  for (;;) {
    const long result = system_call(number, arguments...);
    if (result != -EINTR && result != -EAGAIN) return result;
    if (deadline.has_passed()) return -ETIMEDOUT;
  }
}

/// Once a runtime has gone, anybody can take its socket's name, so the peer must be checked to be the right user.
bool is_trusted(const Link& link, uid_t user) {
  if (user == link.owner || user == 0 || user == system_call(SYS_geteuid)) return true;
  // In a user namespace all outside users look alike, root among them.
  struct stat root {};
  return system_call(SYS_newfstatat, AT_FDCWD, "/", &root, 0) == 0 && root.st_uid == user;
}

ScopedDescriptor connect_to(const Link& link, std::string_view name, Deadline& deadline) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (name.size() >= sizeof address.sun_path) return ScopedDescriptor{-ENAMETOOLONG};
  std::ranges::copy(name, address.sun_path);
  ScopedDescriptor socket{system_call(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!socket) return socket;
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    system_call(SYS_setsockopt, socket.get(), SOL_SOCKET, option, &one_sleep, sizeof one_sleep);
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  const long result =
      until(deadline, SYS_connect, socket.get(), &address, offsetof(sockaddr_un, sun_path) + name.size());
  if (result == -ETIMEDOUT) return ScopedDescriptor{result};
  if (result != 0 || system_call(SYS_getsockopt, socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      !is_trusted(link, peer.uid)) {
    return ScopedDescriptor{-ECONNREFUSED};
  }
  return socket;
}

ScopedDescriptor connect_to(const Link& link, Deadline& deadline) {
  FixedText<1024> name;
  ScopedDescriptor socket = connect_to(link, (name << '\0' << link.socket).view(), deadline);
  if (socket || socket.error() == ETIMEDOUT) return socket;

  // From another network namespace, or to a daemon that has been restarted.
  name.resize(0);
  name << link.directory;
  const ScopedDescriptor directory = open_scoped(name.c_str(), O_PATH | O_DIRECTORY);
  if (name.size() > sizeof(sockaddr_un::sun_path) - sizeof "/weir.sock") {
    name.resize(0);
    name << "/proc/self/fd/" << long{directory.get()};
  }
  return connect_to(link, (name << "/weir.sock").view(), deadline);
}

Line start_call(const Link& link, std::string_view method) {
  Line line;
  line << R"({"jsonrpc":"2.0","id":1,"method":")" << method << R"(","params":{"token":")";
  line.append_escaped(link.token) << '"';
  return line;
}

void add_parameter(Line& line, std::string_view name, std::string_view value) {
  constexpr size_t longest_value = 255;
  line << ",\"" << name << "\":\"";
  line.append_escaped(tail_of(value, value.size() - std::min(value.size(), longest_value))) << '"';
}

/// Sends `line` and replaces it with the answer. Returns the descriptor that came with that, or why there is none.
ScopedDescriptor finish_call(const Link& link, Line& line, Deadline deadline) {
  line << "}}\n";
  ScopedDescriptor socket = connect_to(link, deadline);
  const long sent =
      socket ? until(deadline, SYS_sendto, socket.get(), line.c_str(), line.size(), MSG_NOSIGNAL) : socket.get();
  line.resize(0);
  if (sent < 0) return ScopedDescriptor{sent == -ETIMEDOUT ? sent : -ECONNREFUSED};

  iovec text{line.data(), Line::max_size};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{nullptr, 0, &text, 1, control.data(), control.size(), 0};
  const long received = until(deadline, SYS_recvmsg, socket.get(), &message, MSG_CMSG_CLOEXEC);
  if (received == -ETIMEDOUT) return ScopedDescriptor{received};
  if (received <= 0 || (message.msg_flags & MSG_CTRUNC) != 0) return ScopedDescriptor{-ECONNRESET};
  line.resize(static_cast<size_t>(received));
  int descriptor = -EACCES;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
  }
  return ScopedDescriptor{descriptor};
}

}  // namespace

ScopedDescriptor open_segment(const Link& link, std::string_view name, bool is_writable,
                              const NamespaceSegment* names) {
  FixedText<1024> path;
  path << link.directory << '/' << name;
  ScopedDescriptor file = open_scoped(path.c_str(), (is_writable ? O_RDWR : O_RDONLY) | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (file && status_of(file.get(), status) && status.st_size > 0 && is_trusted(link, status.st_uid)) return file;

  Line line = start_call(link, "open_segment");
  add_parameter(line, "name", name);
  return finish_call(link, line, Deadline{usual_timeout, names});
}

ScopedDescriptor open_queue(MappedStack& stack, size_t buffer_size, const Caller& caller, Duration timeout) {
  // A stopped runtime that resumes serves the last call, which changes its heartbeat. Until then, asking is useless.
  const auto heartbeat = [&] { return uint64_t{heartbeat_of(*stack.names)} + 1; };
  if (stack.given_up_until_ns != 0 && stack.unanswered_at_heartbeat == heartbeat()) return ScopedDescriptor{-ETIMEDOUT};
  const Link& link = *stack.link;
  Line line = start_call(link, "open_queue");
  std::array<char, 20> digits{};
  add_parameter(line, "stack",
                {digits.data(), std::to_chars(digits.begin(), digits.end(), uint64_t(stack.shape->id)).ptr});
  line << R"(,"layout":)" << long{layout_version} << R"(,"buffers":)" << static_cast<long>(buffer_size);
  for (const auto& [name, value] :
       {std::pair{"job", caller.job}, std::pair{"account", caller.account}, std::pair{"program", caller.program},
        std::pair{"resolved_program", caller.resolved_program}}) {
    constexpr size_t room_to_end = 64;
    line << ",\"" << name << "\":\"";
    for (size_t at = 0; at < value.size() && line.size() + room_to_end < Line::max_size; ++at) {
      value[at] == '%' ? line << "%25" : line.append_escaped({&value[at], 1});
    }
    line << '"';
  }
  ScopedDescriptor segment = finish_call(link, line, Deadline{std::max(timeout, Deadline::longest_sleep), stack.names});
  stack.unanswered_at_heartbeat = segment.error() == ETIMEDOUT ? heartbeat() : 0;
  const bool lacks_room = segment.error() == EACCES && line.view().find(R"("code":-32000)") != std::string_view::npos;
  return lacks_room ? ScopedDescriptor{-EAGAIN} : std::move(segment);
}

bool report_ungoverned(const Link& link, std::string_view program, std::string_view reason) {
  Line line = start_call(link, "report_ungoverned");
  add_parameter(line, "run", link.run);
  add_parameter(line, "program", program);
  add_parameter(line, "reason", reason);
  finish_call(link, line, Deadline{usual_timeout});
  return line.view().find(R"("first":false)") == std::string_view::npos;
}

}  // namespace weir::guest
