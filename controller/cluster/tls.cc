#include "controller/cluster/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/messages.hpp"

namespace weir::controller {

std::string last_tls_error() {
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "the connection was closed";
}

Result<Tls> Tls::load(const std::filesystem::path& directory) {
  Tls tls{{SSL_CTX_new(TLS_method()), SSL_CTX_free}};
  SSL_CTX* context = tls.context.get();
  const auto refuse = [&](const char* file) {
    return bad_input({}, "{}: {}; `weir certificates` makes these files", printable((directory / file).native()),
                     last_tls_error());
  };
  if (SSL_CTX_load_verify_file(context, (directory / "ca.pem").c_str()) != 1) return refuse("ca.pem");
  if (SSL_CTX_use_certificate_chain_file(context, (directory / "cert.pem").c_str()) != 1) return refuse("cert.pem");
  if (SSL_CTX_use_PrivateKey_file(context, (directory / "key.pem").c_str(), SSL_FILETYPE_PEM) != 1)
    return refuse("key.pem");
  // Builds the chain once, without the root, which the peer has: decoding a certificate is a third of a handshake.
  SSL_CTX_build_cert_chain(context, SSL_BUILD_CHAIN_FLAG_UNTRUSTED | SSL_BUILD_CHAIN_FLAG_NO_ROOT |
                                        SSL_BUILD_CHAIN_FLAG_IGNORE_ERROR | SSL_BUILD_CHAIN_FLAG_CLEAR_ERROR);
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_mode(context,
                   SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
  // Every message ends in a newline, so a truncated message cannot pass for a whole one.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_read_ahead(context, 1);
  return tls;
}

Result<std::optional<Tls>> Tls::load_if_given(const std::optional<std::string>& directory) {
  if (!directory) return std::nullopt;
  return WEIR_TRY(load(*directory));
}

}  // namespace weir::controller
