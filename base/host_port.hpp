#pragma once

#include <weir/result.hpp>

namespace weir {

struct HostPort {
  std::string host;
  uint16_t port = 0;

  /// `HOST:PORT`, `[IPv6]:PORT`, or a bare `PORT` on loopback.
  static Result<HostPort> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  /// Judges by the spelling alone, so that no name server can influence the answer.
  [[nodiscard]] bool is_loopback() const;
};

std::string host_name();

}  // namespace weir
