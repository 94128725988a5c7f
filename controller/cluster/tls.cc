#include "controller/cluster/tls.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/messages.hpp"
#include "base/random.hpp"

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

namespace {

namespace fs = std::filesystem;

constexpr long lifetime_days = 3650;
constexpr long clock_slack_seconds = 24L * 3600;

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Extensions = std::initializer_list<std::pair<int, const char*>>;

struct Identity {
  std::shared_ptr<EVP_PKEY> key;
  std::shared_ptr<X509> certificate;
};

/// With no `authority`, the certificate is self-signed.
Result<Identity> issue(const std::string& name, const Identity* authority, Extensions extensions) {
  const Identity made{{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free}, {X509_new(), X509_free}};
  X509* certificate = made.certificate.get();
  const Identity& signer = authority != nullptr ? *authority : made;
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_number() >> 1U);
  X509_gmtime_adj(X509_getm_notBefore(certificate), -clock_slack_seconds);
  X509_time_adj_ex(X509_getm_notAfter(certificate), lifetime_days, 0, nullptr);
  bool is_good = X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                            reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) == 1 &&
                 X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) == 1 &&
                 X509_set_pubkey(certificate, made.key.get()) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), certificate, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, &context, kind, value);
    is_good = is_good && extension != nullptr && X509_add_ext(certificate, extension, -1) == 1;
    X509_EXTENSION_free(extension);
  }
  if (!is_good || X509_sign(certificate, signer.key.get(), EVP_sha256()) <= 0) {
    return fail("cannot make a certificate for {}: {}", in_quotes(name), last_tls_error());
  }
  return made;
}

template <class Write>
Result<> write_new(const fs::path& path, mode_t mode, Write write) {
  const Descriptor file{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)};
  if (file && write(Bio{BIO_new_fd(file.get(), BIO_NOCLOSE), BIO_free}.get()) == 1 && ::fsync(file.get()) == 0)
    return {};
  return system_failure("cannot write {}", printable(path.native()));
}

Result<> save_certificate(const Identity& identity, const fs::path& path) {
  return write_new(path, 0644, [&](BIO* file) { return PEM_write_bio_X509(file, identity.certificate.get()); });
}

Result<> save_key(const Identity& identity, const fs::path& path) {
  return write_new(path, 0600, [&](BIO* file) {
    return PEM_write_bio_PrivateKey(file, identity.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

Result<Identity> authority_in(const fs::path& directory) {
  std::error_code error;
  if (!fs::exists(directory / "ca.pem", error)) {
    Identity made = WEIR_TRY(issue(fmt::format("Weir authority {}", random_text(8)), nullptr,
                                   {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                    {NID_key_usage, "critical,keyCertSign"},
                                    {NID_subject_key_identifier, "hash"}}));
    WEIR_TRY(save_key(made, directory / "ca.key"));
    WEIR_TRY(save_certificate(made, directory / "ca.pem"));
    return made;
  }
  const auto open = [&](const char* name) { return Bio{BIO_new_file((directory / name).c_str(), "r"), BIO_free}; };
  Identity found{{PEM_read_bio_PrivateKey(open("ca.key").get(), nullptr, nullptr, nullptr), EVP_PKEY_free},
                 {PEM_read_bio_X509(open("ca.pem").get(), nullptr, nullptr, nullptr), X509_free}};
  if (found.key && found.certificate) return found;
  return fail("cannot read ca.pem and ca.key in {}: {}", printable(directory.native()), last_tls_error());
}

bool is_host_name(const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("-_.", letter) != nullptr;
  };
  return !name.empty() && name.size() <= ub_common_name && name.front() != '.' && std::ranges::all_of(name, is_plain);
}

}  // namespace

Result<std::vector<std::string>> make_certificates(const fs::path& directory, std::vector<std::string> nodes) {
  for (const std::string& name : nodes) {
    if (is_host_name(name) && name != "controller" && !name.starts_with("ca.")) continue;
    return bad_input({}, "{} cannot name a node: use up to 64 letters, digits, dots and dashes", in_quotes(name));
  }
  std::error_code error;
  fs::create_directories(directory, error);
  const Identity authority = WEIR_TRY(authority_in(directory));
  std::vector<std::string> made;
  nodes.insert(nodes.begin(), "controller");
  for (const std::string& name : nodes) {
    const fs::path folder = directory / name;
    if (fs::exists(folder / "cert.pem", error)) continue;
    const Identity identity =
        WEIR_TRY(issue(name, &authority,
                       {{NID_basic_constraints, "critical,CA:FALSE"},
                        {NID_authority_key_identifier, "keyid"},
                        {NID_ext_key_usage, name == "controller" ? "serverAuth" : "clientAuth"}}));
    fs::create_directory(folder, error);
    WEIR_TRY(save_certificate(authority, folder / "ca.pem"));
    WEIR_TRY(save_key(identity, folder / "key.pem"));
    WEIR_TRY(save_certificate(identity, folder / "cert.pem"));
    made.push_back(folder);
  }
  return made;
}

}  // namespace weir::controller
