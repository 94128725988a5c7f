// The key-value API of <weir/store.h> for C++. A failure throws weir::client::Error; a missing key is no failure.
#pragma once

#include <weir/store.h>

#include <cerrno>
#include <optional>
#include <string_view>
#include <vector>
#include <weir/client.hpp>

namespace weir::client {

enum class Durability : unsigned { process = 0, power = WEIR_DURABLE };

/// Changes that are applied in order, and atomically. The batch owns copies of the keys and values.
class Batch {
 public:
  Batch& put(std::string key, std::string value) {
    changes_.emplace_back(std::move(key), std::move(value));
    return *this;
  }
  Batch& erase(std::string key) {
    changes_.emplace_back(std::move(key), std::nullopt);
    return *this;
  }

 private:
  friend class Store;
  std::vector<std::pair<std::string, std::optional<std::string>>> changes_;
};

/// A mounted kv:: stack, or a stack file that this process hosts.
class Store : public Stack {
 public:
  using Stack::Stack;

  void put(std::string_view key, std::string_view value, Durability durability = Durability::process) const {
    detail::checked(weir_kv_put(handle(), key.data(), key.size(), value.data(), value.size(), unsigned(durability)));
  }

  /// Up to `size` bytes of the value from `offset` on. All the bytes come from one version of the value.
  [[nodiscard]] std::optional<std::string> get(std::string_view key, uint64_t offset = 0,
                                               size_t size = SIZE_MAX) const {
    for (std::string value(std::min<size_t>(size, 16384), '\0');;) {
      const int64_t read = weir_kv_get(handle(), key.data(), key.size(), value.data(), value.size(), offset);
      if (!is_there(read)) return std::nullopt;
      if (static_cast<size_t>(read) < value.size() || value.size() == size) {
        value.resize(static_cast<size_t>(read));
        return value;
      }
      value.resize(std::min<uint64_t>(size, size_of(key).value_or(0) + 1));
    }
  }

  [[nodiscard]] std::optional<uint64_t> size_of(std::string_view key) const {
    const int64_t size = weir_kv_size(handle(), key.data(), key.size());
    return is_there(size) ? std::optional{static_cast<uint64_t>(size)} : std::nullopt;
  }

  /// False if there was no such key.
  bool erase(std::string_view key, Durability durability = Durability::process) const {
    return is_there(weir_kv_delete(handle(), key.data(), key.size(), unsigned(durability)));
  }

  void apply(const Batch& batch, Durability durability = Durability::process) const {
    std::vector<weir_kv_change> changes;
    for (const auto& [key, value] : batch.changes_) {
      changes.push_back({key.data(), key.size(), value ? value->data() : nullptr, value ? value->size() : 0});
    }
    detail::checked(weir_kv_apply(handle(), changes.data(), changes.size(), unsigned(durability)));
  }

  /// Returns at most `most` keys; `most` must be at least 1. For the next page, pass the last key as `after`.
  [[nodiscard]] std::vector<std::string> list(std::string_view prefix = "", std::string_view after = "",
                                              size_t most = SIZE_MAX) const {
    std::pair<std::vector<std::string>, size_t> page{{}, most};
    const weir_visit add = [](void* argument, const char* key, size_t size) {
      auto& [keys, limit] = *static_cast<decltype(page)*>(argument);
      keys.emplace_back(key, size);
      return keys.size() < limit ? 0 : 1;
    };
    detail::checked(weir_kv_list(handle(), prefix.data(), prefix.size(), after.data(), after.size(), add, &page));
    return std::move(page.first);
  }

  void sync() const { detail::checked(flush()); }

  [[nodiscard]] weir_kv_space usage() const {
    weir_kv_space space{};
    detail::checked(weir_kv_usage(handle(), &space));
    return space;
  }

  /// The store as it is now, for reading. Nothing if the stack does not lead to a store that has snapshots.
  [[nodiscard]] std::optional<Store> snapshot() const {
    weir_stack* made = nullptr;
    const int result = weir_kv_snapshot(handle(), &made);
    if (result == -EOPNOTSUPP) return std::nullopt;
    detail::checked(result);
    return Store{made};
  }

  [[nodiscard]] weir_stack* handle() const { return Stack::get(); }

 private:
  explicit Store(weir_stack* handle) : Stack{handle} {}

  static bool is_there(int64_t result) {
    if (result < 0 && result != -ENOENT) throw Error{static_cast<int>(-result)};
    return result >= 0;
  }
};

}  // namespace weir::client
