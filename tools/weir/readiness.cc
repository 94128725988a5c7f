// Sends the datagram itself, so that `weir` need not load libsystemd for every run.
#include "tools/weir/readiness.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "base/unix_socket.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {

bool notify_service_manager(std::string_view text, std::span<const int> descriptors) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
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

void announce_readiness() {
  if (!notify_service_manager("READY=1"))
    log_line("cannot tell the service manager at NOTIFY_SOCKET that this is ready");
}

}  // namespace weir::cli
