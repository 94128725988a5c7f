// Mutual TLS. A directory of certificates holds `ca.pem`, `cert.pem` and `key.pem`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>
#include <weir/result.hpp>

struct ssl_ctx_st;

namespace weir::controller {

struct Tls {
  /// Both ends must show a certificate of the authority, made for their side: a node's cannot serve as a controller's.
  static Result<Tls> load(const std::filesystem::path& directory);
  static Result<std::optional<Tls>> load_if_given(const std::optional<std::string>& directory);

  std::shared_ptr<ssl_ctx_st> context;
  /// Needed where the authority also signs certificates for other services.
  bool checks_host_name = false;
};

/// Why OpenSSL last failed in this thread.
std::string last_tls_error();

/// Makes an authority in `directory` unless one is there, and with it `controller/` and a folder for each node.
/// It replaces nothing. Returns the folders that it made.
Result<std::vector<std::string>> make_certificates(const std::filesystem::path& directory,
                                                   std::vector<std::string> nodes);

}  // namespace weir::controller
