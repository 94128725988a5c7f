// The values that callers read by themselves, from the stack's shared cache.
#pragma once

#include <weir/key_value.hpp>
#include <weir/shared_cache_writer.hpp>
#include <weir/stack_environment.hpp>

#include "contents.hpp"

namespace weir::labkvs {

/// The cache never has a value that the index does not have. It holds only plain values.
class PublishedValues {
 public:
  explicit PublishedValues(StackEnvironment& environment) : environment_{environment} {}

  /// Notes a read. Returns whether its value is to be published.
  bool admits(const Item& item);
  /// `value` is the key's present value, in memory that no client can write.
  void publish(std::string_view key, std::span<const std::byte> value) const {
    if (SharedCacheWriter* shared = cache()) shared->put({.text = key}, value);
  }
  void clear() const {
    if (SharedCacheWriter* shared = cache()) shared->clear();
  }

  /// Before a batch is applied. All its keys are hidden first, so no reader sees a new value and then an old value.
  void hide(std::span<const kv::Change> changes, const Contents& contents);
  /// After the batch is applied: the keys that the cache had get their new values.
  void refresh(const Contents& contents, const Log& log);

 private:
  /// New memory costs more than the read itself. So beyond this much, a large value gets it only at its second read.
  static constexpr size_t growth_for_first_reads = (16_MiB).count;
  static constexpr size_t largest_small_value = (1_KiB).count;

  [[nodiscard]] bool would_take(const Item& item) const {
    return item.form == 0 && cache() != nullptr && item.size <= cache()->largest_value();
  }
  [[nodiscard]] SharedCacheWriter* cache() const { return environment_.shared_cache(Kind::key_value); }

  StackEnvironment& environment_;
  size_t grown_ = 0;
  std::vector<std::string_view> hidden_;
};

}  // namespace weir::labkvs
