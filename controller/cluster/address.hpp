#pragma once

#include <string>
#include <weir/result.hpp>

namespace weir::controller {

struct Address {
  std::string host;
  uint16_t port = 0;

  /// `HOST:PORT`, `[IPv6]:PORT`, or a bare `PORT` on loopback.
  static Result<Address> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  /// By its spelling alone, so that no name server has a say.
  [[nodiscard]] bool is_loopback() const;
};

std::string host_name();

}  // namespace weir::controller
