// Puts and gets on a key-value store, for the benchmarks of labkvs.
#pragma once

#include <cstring>
#include <random>
#include <weir/hash.hpp>
#include <weir/store.hpp>

#include "bench/support/row.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {

inline constexpr int rounds = 3;
inline constexpr size_t key_size = 16;

inline void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error{std::string{what} + " failed"};
}

/// Keys in no order, and values that do not compress. They are read in another order than they were written in.
struct Load {
  Load(size_t count, size_t its_size) : size{its_size}, bytes(size + 4096, '\0') {
    std::mt19937_64 random;
    for (char& byte : bytes) byte = static_cast<char>(random());
    for (size_t index = 0; index < count; ++index) {
      for (std::string* all : {&put_keys, &get_keys}) {
        std::array<char, key_size + 1> key{};
        std::snprintf(key.data(), key.size(), "%016lx", mix(1, all == &put_keys ? index : index * 7919 % count));
        all->append(key.data(), key.size());
      }
    }
  }

  [[nodiscard]] size_t count() const { return put_keys.size() / (key_size + 1); }
  [[nodiscard]] const char* key(bool is_put, size_t index) const {
    return &(is_put ? put_keys : get_keys)[index * (key_size + 1)];
  }
  [[nodiscard]] const char* value(size_t index) const { return &bytes[index % 4096]; }

  size_t size;
  std::string bytes;
  std::string put_keys;
  std::string get_keys;
};

/// Thousands of operations a second.
struct Rates {
  double puts;
  /// Each key is read for the first time, and then for the second.
  double first_gets;
  double gets = 0;

  [[nodiscard]] double both() const { return 2 / (1 / puts + 1 / first_gets); }
};

template <class Put, class Get>
Rates one_at_a_time(const Load& load, Put put, Get get) {
  std::string room(load.size, '\0');
  const auto rate = [&](auto call) {
    warm_free_memory();
    return static_cast<double>(load.count()) / 1e3 / seconds_of([&] {
             for (size_t index = 0; index < load.count(); ++index) call(index);
           });
  };
  const double puts = rate([&](size_t index) { require(put(load.key(true, index), load.value(index)), "a put"); });
  const auto get_one = [&](size_t index) { require(get(load.key(false, index), room.data()), "a get"); };
  const double first_gets = rate(get_one);
  // labkvs may cache a value only at its second read.
  for (size_t index = 0; index < load.count(); ++index) get_one(index);
  return {puts, first_gets, rate(get_one)};
}

inline Rates blocking(const client::Store& store, const Load& load) {
  return one_at_a_time(
      load,
      [&](const char* key, const char* value) {
        return weir_kv_put(store.handle(), key, key_size, value, load.size, 0) == 0;
      },
      [&](const char* key, char* room) {
        return weir_kv_get(store.handle(), key, key_size, room, load.size, 0) == int64_t(load.size);
      });
}

/// Each value is copied into the queue's buffer, or out of it.
inline Rates pipelined(const client::Store& store, const Load& load) {
  constexpr uint32_t depth = 32;
  const client::Queue queue{store, depth, depth * load.size};
  const auto rate = [&](bool is_put) {
    warm_free_memory();
    std::array<weir_completion, depth> room{};
    for (uint64_t slot = 0; slot < depth; ++slot) room.at(slot) = {slot, int64_t(load.size)};
    std::vector<weir_request> batch;
    std::string value(load.size, '\0');
    size_t sent = 0;
    const double seconds = seconds_of([&] {
      for (std::span<weir_completion> ended = room; !ended.empty();
           ended = queue.reap(std::span{room}.first(depth / 4))) {
        batch.clear();
        for (const auto& [slot, result] : ended) {
          require(result == int64_t(load.size), "a request");
          std::byte* data = queue.buffer().data() + slot * load.size;
          if (!is_put) std::memcpy(value.data(), data, load.size);
          asm volatile("" : : "r"(value.data()) : "memory");
          if (sent == load.count()) continue;
          if (is_put) std::memcpy(data, load.value(sent), load.size);
          batch.push_back(
              {is_put ? WEIR_WRITE : WEIR_READ, 0, 0, load.size, data, slot, load.key(is_put, sent++), key_size, {}});
        }
        require(queue.submit(batch) == batch.size(), "a submission");
      }
    });
    return static_cast<double>(load.count()) / 1e3 / seconds;
  };
  const double puts = rate(true);
  return {puts, rate(false)};
}

inline std::string stack_file(const Scratch& scratch, const std::string& mount, const std::string& modules,
                              Bytes size) {
  return scratch.write("own.yaml", "{mount: '" + mount + "', modules: [" + modules +
                                       "{type: labkvs}, {type: disk, size: " + std::to_string(size.count) +
                                       ", device: " + scratch.path("own.img") + "}]}");
}

/// A stack of its own, in this process or in a daemon.
struct Opened {
  Opened(bool is_hosted, const std::string& mount, const std::string& modules, Bytes size) {
    const std::string file = stack_file(scratch, mount, modules, size);
    if (!is_hosted) {
      daemon.emplace(scratch, "kv::/unused", "{type: labkvs}, ");
      output_of({"sh", "-c", R"(exec "$0" mount "$1" 2>/dev/null)", weir_program(), file});
    }
    store.emplace(is_hosted ? file : mount);
  }

  Scratch scratch;
  std::optional<StoreDaemon> daemon;
  std::optional<client::Store> store;
};

}  // namespace weir::bench
