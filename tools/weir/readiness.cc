// One datagram, so that every `weir run` need not load libsystemd.
#include "tools/weir/readiness.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/descriptor.hpp"
#include "tools/weir/log.hpp"

namespace weir::cli {

bool notify_service_manager(std::string_view text, std::span<const int> descriptors) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (variable == nullptr) return true;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = std::string_view{variable}.copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  iovec whole{const_cast<char*>(text.data()), text.size()};
  std::vector<char> control(descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes()));
  msghdr message{&address,
                 static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length),
                 &whole,
                 1,
                 control.data(),
                 control.size(),
                 0};
  if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  const Descriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  constexpr timeval timeout{5, 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0;
}

void announce_readiness() {
  if (!notify_service_manager("READY=1"))
    log_line("cannot tell the service manager at NOTIFY_SOCKET that this is ready");
}

}  // namespace weir::cli
