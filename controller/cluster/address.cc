#include "controller/cluster/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <weir/text.hpp>

namespace weir::controller {

Result<Address> Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string_view port = colon == std::string_view::npos ? text : text.substr(colon + 1);
  std::string_view host = colon == std::string_view::npos ? "127.0.0.1" : text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Address address{host == "localhost" ? "127.0.0.1" : std::string{host}};
  const auto [end, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (host.empty() || error != std::errc{} || end != port.end()) {
    return fail(fmt::format("{} is not an address; write HOST:PORT", in_quotes(text)), Fault::bad_input);
  }
  return address;
}

std::string Address::text() const {
  return (host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' + std::to_string(port);
}

bool Address::is_loopback() const {
  in_addr number{};
  return host == "::1" ||
         (::inet_pton(AF_INET, host.c_str(), &number) == 1 && ntohl(number.s_addr) >> 24U == IN_LOOPBACKNET);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace weir::controller
