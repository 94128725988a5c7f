#include <xxhash.h>

#include <weir/key_value.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

/// labkvs protects a value on the device. This module protects it in every module below: caches, links and transforms.
struct Checksum final : kv::Transformer {
  static constexpr auto name = "checksum";
  static constexpr auto help = "Adds a checksum of each value and its key, and checks it at each read";
  static constexpr auto takes = Kind::key_value;

  Checksum() : Transformer{kv::Transform::checksum} {}

  Result<> start(Executor& given) {
    executor = &given;
    return {};
  }
  Verdict submit(Request& request, Context& /*context*/) { return pass(*executor, request); }

  static uint64_t sum_of(std::string_view key, std::span<const std::byte> value) {
    return XXH3_64bits_withSeed(value.data(), value.size(), XXH3_64bits(key.data(), key.size()));
  }

  bool encode(std::string_view key, std::span<const std::byte> value, kv::Buffer& encoded) const override {
    encoded = kv::Buffer{value.size() + sizeof(uint64_t)};
    std::copy_n(value.data(), value.size(), encoded.data());
    const uint64_t sum = sum_of(key, encoded.bytes().first(value.size()));
    std::memcpy(encoded.data() + value.size(), &sum, sizeof sum);
    return true;
  }

  int decode(std::string_view key, kv::Buffer& value) const override {
    uint64_t sum = 0;
    if (value.size() < sizeof sum) return -EBADMSG;
    value.shorten_to(value.size() - sizeof sum);
    std::memcpy(&sum, value.data() + value.size(), sizeof sum);
    return sum == sum_of(key, value.bytes()) ? 0 : -EBADMSG;
  }

  Executor* executor = nullptr;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Checksum)
