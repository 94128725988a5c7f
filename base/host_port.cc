#include "base/host_port.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "base/messages.hpp"

namespace weir {

Result<HostPort> HostPort::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string_view port = colon == std::string_view::npos ? text : text.substr(colon + 1);
  std::string_view host = colon == std::string_view::npos ? "127.0.0.1" : text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  HostPort address{host == "localhost" ? "127.0.0.1" : std::string{host}};
  const auto [end, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (host.empty() || error != std::errc{} || end != port.end()) {
    return bad_input({}, "{} is not an address; write HOST:PORT", in_quotes(text));
  }
  return address;
}

std::string HostPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

bool HostPort::is_loopback() const {
  in_addr number{};
  return host == "::1" ||
         (::inet_pton(AF_INET, host.c_str(), &number) == 1 && ntohl(number.s_addr) >> 24U == IN_LOOPBACKNET);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace weir
