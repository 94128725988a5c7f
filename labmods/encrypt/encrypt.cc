#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <weir/key_value.hpp>
#include <weir/module.hpp>
#include <weir/text.hpp>

namespace weir::labmods {

/// XChaCha20-Poly1305, with the value's key as associated data, so that no value can be passed off as another's.
struct Encrypt final : kv::Transformer {
  static constexpr auto name = "encrypt";
  static constexpr auto help = "Encrypts and authenticates values; keys and sizes stay visible";
  static constexpr auto takes = Kind::key_value;

  static constexpr size_t least_secret = 32;
  static constexpr size_t most_secret = 4096;
  static constexpr size_t tag_size = crypto_aead_xchacha20poly1305_ietf_ABYTES;

  struct Options {
    Located<std::string> key_file;
    bool accept_plain = false;

    static constexpr auto fields = std::tuple{
        required_field("key_file", &Options::key_file, "The absolute path of a file of at least 32 random bytes"),
        field("accept_plain", &Options::accept_plain, "Whether values that were stored unencrypted may be read")};
  };

  struct Prefix {
    uint8_t version = 1;
    /// Tells a wrong key from damage.
    std::array<uint8_t, 7> fingerprint{};
    std::array<uint8_t, crypto_aead_xchacha20poly1305_ietf_NPUBBYTES> nonce{};
  };

  Encrypt() : Transformer{kv::Transform::encrypt} {}

  static Result<> configure(const Options& wanted, Setup& /*setup*/) {
    const auto& [path, where] = wanted.key_file;
    if (path.starts_with('/') && path.find('\0') == std::string::npos) return {};
    return bad_input(where, "the key file " + in_quotes(path) + " needs an absolute path, since a daemon opens it");
  }

  Result<> start(Executor& given) {
    executor = &given;
    if (sodium_init() < 0) return fail("libsodium cannot start");
    const std::string file = "the key file " + in_quotes(options.key_file.value);
    const int descriptor = ::open(options.key_file.value.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return system_failure("cannot open " + file);
    struct stat status {};
    std::array<uint8_t, most_secret + 1> secret{};
    const bool is_file = ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    const ssize_t size = is_file ? ::read(descriptor, secret.data(), secret.size()) : -1;
    ::close(descriptor);
    const bool is_usable = size >= ssize_t{least_secret} && size <= ssize_t{most_secret};
    if (is_usable) derive_from({secret.data(), static_cast<size_t>(size)});
    sodium_memzero(secret.data(), secret.size());
    if (!is_usable) return fail(file + " needs from 32 to 4096 bytes; make one with `head -c 32 /dev/urandom`");
    if ((status.st_mode & S_IROTH) != 0) given.say(file + " can be read by every user");
    return {};
  }
  void stop() { sodium_memzero(key.data(), key.size()); }

  void derive_from(std::span<const uint8_t> secret) {
    std::array<uint8_t, 48> derived{};
    crypto_generichash(derived.data(), derived.size(), secret.data(), secret.size(), nullptr, 0);
    std::copy_n(derived.begin(), key.size(), key.begin());
    std::copy_n(derived.begin() + key.size(), own.fingerprint.size(), own.fingerprint.begin());
    sodium_memzero(derived.data(), derived.size());
    // A nonce is 16 bytes that are drawn at each start, and a count.
    randombytes_buf(own.nonce.data(), own.nonce.size());
  }

  Verdict submit(Request& request, Context& /*context*/) { return pass(*executor, request); }

  static uint8_t* raw(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

  bool encode(std::string_view its_key, std::span<const std::byte> value, kv::Buffer& encoded) const override {
    Prefix prefix = own;
    const uint64_t number = count.fetch_add(1, std::memory_order_relaxed);
    std::memcpy(prefix.nonce.data(), &number, sizeof number);
    encoded = kv::Buffer{sizeof prefix + value.size() + tag_size};
    std::memcpy(encoded.data(), &prefix, sizeof prefix);
    crypto_aead_xchacha20poly1305_ietf_encrypt(
        raw(encoded.data()) + sizeof prefix, nullptr, reinterpret_cast<const uint8_t*>(value.data()), value.size(),
        reinterpret_cast<const uint8_t*>(its_key.data()), its_key.size(), nullptr, prefix.nonce.data(), key.data());
    return true;
  }

  int decode(std::string_view its_key, kv::Buffer& value) const override {
    Prefix prefix;
    if (value.size() < sizeof prefix + tag_size) return -EBADMSG;
    std::memcpy(&prefix, value.data(), sizeof prefix);
    if (prefix.version != own.version) return -EMEDIUMTYPE;
    if (prefix.fingerprint != own.fingerprint) return -EKEYREJECTED;
    kv::Buffer plain{value.size() - sizeof prefix - tag_size};
    const int outcome = crypto_aead_xchacha20poly1305_ietf_decrypt(
        raw(plain.data()), nullptr, nullptr, raw(value.data()) + sizeof prefix, value.size() - sizeof prefix,
        reinterpret_cast<const uint8_t*>(its_key.data()), its_key.size(), prefix.nonce.data(), key.data());
    value = std::move(plain);
    return outcome == 0 ? 0 : -EBADMSG;
  }

  [[nodiscard]] bool trusts_others() const override { return options.accept_plain; }

  Options options;
  Executor* executor = nullptr;
  std::array<uint8_t, crypto_aead_xchacha20poly1305_ietf_KEYBYTES> key{};
  Prefix own;
  mutable std::atomic<uint64_t> count = 0;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Encrypt)
