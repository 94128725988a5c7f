#include <fcntl.h>
#include <fmt/core.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <weir/concurrent.hpp>
#include <weir/key_value.hpp>
#include <weir/module.hpp>
#include <weir/text.hpp>

namespace weir::labmods {

/// XChaCha20-Poly1305. The key under which a value is stored is the associated data, so values cannot be swapped.
struct Encrypt final : kv::Transformer {
  static constexpr auto name = "encrypt";
  static constexpr auto help = "Encrypts and authenticates values; keys and sizes stay visible";
  static constexpr auto takes = Kind::key_value;

  static constexpr size_t least_secret = 32;
  static constexpr size_t most_secret = 4096;
  static constexpr size_t tag_size = crypto_aead_xchacha20poly1305_ietf_ABYTES;
  /// If this many of the store's first values are all unencrypted, the store is assumed to have no encryption key yet.
  static constexpr size_t values_sampled = 256;

  struct Options {
    Located<std::string> key_file;
    bool accept_plain = false;
    bool sole_key = false;

    static constexpr auto fields = std::tuple{
        required_field("key_file", &Options::key_file, "The absolute path of a file of at least 32 random bytes"),
        field("accept_plain", &Options::accept_plain, "Whether values that were stored unencrypted may be read"),
        field("sole_key", &Options::sole_key,
              "Whether a put is refused if only other keys have been used in the store")};
  };

  struct Prefix {
    uint8_t version = 1;
    /// Identifies the encryption key, so that a wrong key can be distinguished from damage.
    std::array<uint8_t, 7> fingerprint{};
    std::array<uint8_t, crypto_aead_xchacha20poly1305_ietf_NPUBBYTES> nonce{};
  };

  /// Whether this encryption key may be used to write to the store.
  enum class Fit : uint8_t { unknown, right, wrong };

  Encrypt() : Transformer{kv::Transform::encrypt} {}

  static Result<> configure(const Options& wanted, Setup& /*setup*/) {
    const auto& [path, where] = wanted.key_file;
    if (path.starts_with('/') && path.find('\0') == std::string::npos) return {};
    return bad_input(where,
                     fmt::format("the key file {} needs an absolute path, since a daemon opens it", in_quotes(path)));
  }

  Result<> start(Executor& given) {
    executor = &given;
    fit = options.sole_key ? Fit::unknown : Fit::right;
    if (sodium_init() < 0) return fail("libsodium cannot start");
    const std::string file = fmt::format("the key file {}", in_quotes(options.key_file.value));
    const int descriptor = ::open(options.key_file.value.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return system_failure(fmt::format("cannot open {}", file));
    struct stat status {};
    std::array<uint8_t, most_secret + 1> secret{};
    const bool is_file = ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    const ssize_t size = is_file ? ::read(descriptor, secret.data(), secret.size()) : -1;
    ::close(descriptor);
    const bool is_usable = size >= ssize_t{least_secret} && size <= ssize_t{most_secret};
    if (is_usable) derive_from({secret.data(), static_cast<size_t>(size)});
    sodium_memzero(secret.data(), secret.size());
    if (!is_usable)
      return fail(fmt::format("{} needs from 32 to 4096 bytes; make one with `head -c 32 /dev/urandom`", file));
    if ((status.st_mode & S_IROTH) != 0) given.say(fmt::format("{} can be read by every user", file));
    return {};
  }
  void stop() { sodium_memzero(key.data(), key.size()); }

  void derive_from(std::span<const uint8_t> secret) {
    std::array<uint8_t, 48> derived{};
    crypto_generichash(derived.data(), derived.size(), secret.data(), secret.size(), nullptr, 0);
    std::copy_n(derived.begin(), key.size(), key.begin());
    std::copy_n(derived.begin() + key.size(), own.fingerprint.size(), own.fingerprint.begin());
    sodium_memzero(derived.data(), derived.size());
    // A nonce is an 8-byte counter and 16 random bytes, which are drawn anew at each start.
    randombytes_buf(own.nonce.data(), own.nonce.size());
  }

  Verdict submit(Request& request, Context& /*context*/) {
    if (fit == Fit::right || (request.op != Op::write && request.op != Op::unlink)) return pass(*executor, request);
    if (std::ranges::count(kv::Changes{request}.all(), kv::Change::Action::put, &kv::Change::action) == 0) {
      // This request may erase the last value that was written with another encryption key, so check again later.
      fit = Fit::unknown;
      return pass(*executor, request);
    }
    check_key(request).then([this, &request](int64_t error) {
      // `pass` holds a write, and releases it itself.
      if (error == 0) std::ignore = pass(*executor, request);
      if (error != 0) executor->release(request, done(error));
    });
    return hold();
  }

  Task<int64_t> check_key(const Request& cause) {
    co_await examining.lock();
    int64_t error = fit == Fit::wrong ? -EKEYREJECTED : 0;
    if (fit == Fit::unknown) error = co_await examine_store(cause);
    if (error == 0 || error == -EKEYREJECTED) fit = error == 0 ? Fit::right : Fit::wrong;
    examining.unlock();
    co_return error;
  }

  /// The encryption key is wrong only if the store has values written with other keys, and no value written with this
  /// key. So a store that was written with keys A and B accepts both A and B.
  Task<int64_t> examine_store(const Request& cause) const {
    const Next next{*executor, &cause};
    const kv::Buffer room{4 * kv::longest_key};
    std::string its_key;
    std::span<const std::byte> page;
    bool has_other_key = false;
    for (size_t seen = 0; has_other_key || seen < values_sampled; ++seen) {
      if (page.empty()) {
        const Request listing{
            .kind = Kind::key_value, .op = Op::readdir, .size = {room.size()}, .data = room.bytes(), .target = its_key};
        const int64_t filled = co_await next.send(listing);
        if (filled < 0) co_return filled;
        if (filled == 0) break;
        page = room.bytes().first(static_cast<size_t>(filled));
      }
      its_key = kv::take_key(page);
      if (its_key.empty()) break;
      kv::Fetched stored;
      const Request look{.kind = Kind::key_value, .op = Op::stat, .path = its_key, .fetched = &stored};
      const int64_t result = co_await next.send(look);
      if (result == -EIO) co_return result;
      Prefix prefix;
      if (result < 0 || stored.form.outermost() != kv::Transform::encrypt || stored.value.size() < sizeof prefix)
        continue;
      std::memcpy(&prefix, stored.value.data(), sizeof prefix);
      if (prefix.fingerprint == own.fingerprint) co_return 0;
      has_other_key = true;
    }
    co_return has_other_key ? -EKEYREJECTED : 0;
  }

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
  Fit fit = Fit::unknown;
  TaskMutex examining;
  mutable std::atomic<uint64_t> count = 0;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Encrypt)
