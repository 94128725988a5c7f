// One datagram, so that every `weir run` need not load libsystemd.
#include "tools/weir/readiness.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>
#include <string_view>

#include "runtime/base/descriptor.hpp"
#include "tools/weir/log.hpp"

namespace weir::cli {

void announce_readiness() {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (variable == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = std::string_view{variable}.copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  constexpr std::string_view message = "READY=1";
  const Descriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (::sendto(socket.get(), message.data(), message.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address),
               static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length)) < 0) {
    log_line("cannot tell the service manager at NOTIFY_SOCKET that this is ready");
  }
}

}  // namespace weir::cli
