// Answers a get from a key-value store's shared cache, with no request, no lock and no allocation.
#pragma once

#include <optional>

#include "client/mapping.hpp"
#include "client/process.hpp"
#include "client/source.hpp"
#include "guest/door/cache_reader.hpp"

namespace weir::native {

/// Any thread may call it. Where it has no answer, the caller sends a request.
class CachedValues {
 public:
  explicit CachedValues(Source& source) : source_{source} {}
  CachedValues(const CachedValues&) = delete;
  ~CachedValues() { reader_.unmap(); }

  /// How many bytes were copied. `room` may be overwritten even if there is no answer.
  [[nodiscard]] std::optional<size_t> read(std::string_view key, uint64_t offset, std::span<std::byte> room) const;
  [[nodiscard]] std::optional<size_t> size_of(std::string_view key) const;
  /// Maps the store's present cache, unless that is done. Call it only after the runtime has answered a request, so
  /// that a dead daemon is not waited for twice.
  void attach();
  /// A thread of the parent may have been attaching.
  void after_fork_in_child();

 private:
  [[nodiscard]] const guest::MappedCache* live() const {
    return forks_ != fork_count() && source_.ends_at_fork ? nullptr : reader_.live();
  }
  void map_state();

  Source& source_;
  guest::CacheReader reader_;
  const uint32_t forks_ = fork_count();

  /// One thread maps the state, and publishes `header_` last.
  std::atomic<bool> is_mapping_ = false;
  std::optional<Mapping> state_;
  bool is_privileged_ = false;
  std::atomic<const StateHeader*> header_ = nullptr;
};

}  // namespace weir::native
