#include <lz4.h>
#include <zstd.h>

#include <mutex>
#include <weir/key_value.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

/// These numbers are part of the stored format.
enum class Algorithm : uint8_t { zstd, lz4 };
constexpr std::array<const char*, 2> option_names(Algorithm /*unused*/) { return {"zstd", "lz4"}; }

/// A pool that grows to the peak number of contexts in use. Any thread may run a stack, so thread_local needs hundreds.
template <class Context, Context* (*create)(), size_t (*destroy)(Context*)>
class ZstdContexts {
 public:
  template <class Work>
  size_t with_one(Work work) {
    Owned context = take();
    const size_t result = work(context.get());
    const std::lock_guard lock{mutex_};
    free_.push_back(std::move(context));
    return result;
  }

 private:
  using Owned = std::unique_ptr<Context, decltype(destroy)>;

  Owned take() {
    const std::lock_guard lock{mutex_};
    if (free_.empty()) free_.emplace_back(create(), destroy);
    Owned context = std::move(free_.back());
    free_.pop_back();
    if (!context) throw std::bad_alloc{};
    return context;
  }

  std::mutex mutex_;
  std::vector<Owned> free_;
};

/// Decodes values written by either algorithm, so the options may change at any time.
struct Compress final : kv::Transformer {
  static constexpr auto name = "compress";
  static constexpr auto help = "Compresses values that get smaller by it";
  static constexpr auto takes = Kind::key_value;

  struct Options {
    Algorithm algorithm = Algorithm::zstd;
    Located<uint32_t> level{1};
    Bytes least = 256_B;

    static constexpr auto fields =
        std::tuple{field("algorithm", &Options::algorithm, "lz4 is faster, and zstd saves more"),
                   field("level", &Options::level, "Of zstd, from 1 to 19"),
                   field("least", &Options::least, "A smaller value is stored as it is")};
  };

  struct [[gnu::packed]] Prefix {
    Algorithm algorithm;
    uint32_t plain_size;
  };

  Compress() : Transformer{kv::Transform::compress} {}

  static Result<> configure(const Options& wanted, Setup& /*setup*/) {
    if (wanted.level.value >= 1 && wanted.level.value <= 19) return {};
    return bad_input(wanted.level.where, "a level runs from 1 to 19");
  }
  Result<> start(Executor& given) {
    executor = &given;
    return {};
  }
  Verdict submit(Request& request, Context& /*context*/) { return pass(*executor, request); }

  bool encode(std::string_view /*key*/, std::span<const std::byte> value, kv::Buffer& encoded) const override {
    if (value.size() < std::max<size_t>(options.least.count, 4 * sizeof(Prefix))) return false;
    // A saving of less than 1/16 is not worth decompressing at each read.
    encoded = kv::Buffer{value.size() - value.size() / 16};
    const std::span room = encoded.bytes().subspan(sizeof(Prefix));
    size_t size = 0;
    if (options.algorithm == Algorithm::lz4) {
      size = static_cast<size_t>(LZ4_compress_default(reinterpret_cast<const char*>(value.data()),
                                                      reinterpret_cast<char*>(room.data()),
                                                      static_cast<int>(value.size()), static_cast<int>(room.size())));
    } else {
      size = packers.with_one([&](ZSTD_CCtx* context) {
        return ZSTD_compressCCtx(context, room.data(), room.size(), value.data(), value.size(),
                                 static_cast<int>(options.level.value));
      });
    }
    if (size == 0 || size > room.size()) return false;
    const Prefix prefix{options.algorithm, static_cast<uint32_t>(value.size())};
    std::memcpy(encoded.data(), &prefix, sizeof prefix);
    encoded.shorten_to(sizeof prefix + size);
    return true;
  }

  int decode(std::string_view /*key*/, kv::Buffer& value) const override {
    Prefix prefix{};
    if (value.size() < sizeof prefix) return -EBADMSG;
    std::memcpy(&prefix, value.data(), sizeof prefix);
    if (prefix.algorithm > Algorithm::lz4) return -EMEDIUMTYPE;
    if (prefix.plain_size > 2 * kv::largest_value) return -EBADMSG;
    const std::span packed = value.bytes().subspan(sizeof prefix);
    kv::Buffer plain{prefix.plain_size};
    size_t size = 0;
    if (prefix.algorithm == Algorithm::lz4) {
      size = static_cast<size_t>(LZ4_decompress_safe(reinterpret_cast<const char*>(packed.data()),
                                                     reinterpret_cast<char*>(plain.data()),
                                                     static_cast<int>(packed.size()), static_cast<int>(plain.size())));
    } else {
      size = unpackers.with_one([&](ZSTD_DCtx* context) {
        return ZSTD_decompressDCtx(context, plain.data(), plain.size(), packed.data(), packed.size());
      });
    }
    if (size != plain.size()) return -EBADMSG;
    value = std::move(plain);
    return 0;
  }

  Options options;
  Executor* executor = nullptr;
  mutable ZstdContexts<ZSTD_CCtx, ZSTD_createCCtx, ZSTD_freeCCtx> packers;
  mutable ZstdContexts<ZSTD_DCtx, ZSTD_createDCtx, ZSTD_freeDCtx> unpackers;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Compress)
