// labkvs in a daemon, beside a file for each key, RocksDB and LMDB. In each a put that has returned survives the death
// of any process and is not synced, and reads find the page cache warm. Every get copies its value to the caller.
#include <fcntl.h>
#include <lmdb.h>
#include <rocksdb/c.h>

#include <cstring>
#include <map>
#include <random>
#include <weir/hash.hpp>
#include <weir/store.hpp>

#include "bench/support/row.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {
namespace {

constexpr int rounds = 3;
constexpr uint32_t depth = 32;
constexpr size_t key_size = 16;

void require(bool holds, const char* what) {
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
  double gets;

  [[nodiscard]] double both() const { return 2 / (1 / puts + 1 / gets); }
};

template <class Put, class Get>
Rates one_at_a_time(const Load& load, Put put, Get get) {
  std::string room(load.size, '\0');
  warm_free_memory();
  const auto rate = [&](auto call) {
    return static_cast<double>(load.count()) / 1e3 / seconds_of([&] {
             for (size_t index = 0; index < load.count(); ++index) call(index);
           });
  };
  const double puts = rate([&](size_t index) { require(put(load.key(true, index), load.value(index)), "a put"); });
  return {puts, rate([&](size_t index) { require(get(load.key(false, index), room.data()), "a get"); })};
}

Rates blocking(const client::Store& store, const Load& load) {
  return one_at_a_time(
      load,
      [&](const char* key, const char* value) {
        return weir_kv_put(store.handle(), key, key_size, value, load.size, 0) == 0;
      },
      [&](const char* key, char* room) {
        return weir_kv_get(store.handle(), key, key_size, room, load.size, 0) == int64_t(load.size);
      });
}

/// Each value is copied into the queue's buffer, or out of it. The peers have one call in flight, on one core.
Rates pipelined(const client::Store& store, const Load& load) {
  const client::Queue queue{store, depth, depth * load.size};
  warm_free_memory();
  const auto rate = [&](bool is_put) {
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

template <Rates (*use)(const client::Store&, const Load&)>
Rates labkvs(const Load& load) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
  return use(client::Store{"kv::/lab"}, load);
}

Rates files(const Load& load) {
  const Scratch scratch;
  const int directory = ::open(scratch.path().c_str(), O_DIRECTORY);
  const auto with_file = [&](const char* key, int flags, auto call) {
    const int file = ::openat(directory, key, flags, 0644);
    return call(file) == ssize_t(load.size) && ::close(file) == 0;
  };
  const Rates rates = one_at_a_time(
      load,
      [&](const char* key, const char* value) {
        return with_file(key, O_WRONLY | O_CREAT | O_TRUNC, [&](int file) { return ::write(file, value, load.size); });
      },
      [&](const char* key, char* room) {
        return with_file(key, O_RDONLY, [&](int file) { return ::read(file, room, load.size); });
      });
  ::close(directory);
  return rates;
}

/// With its defaults, but for a Bloom filter and no compression.
Rates rocksdb(const Load& load) {
  const Scratch scratch;
  rocksdb_options_t* options = rocksdb_options_create();
  rocksdb_block_based_table_options_t* tables = rocksdb_block_based_options_create();
  rocksdb_block_based_options_set_filter_policy(tables, rocksdb_filterpolicy_create_bloom_full(10));
  rocksdb_options_set_block_based_table_factory(options, tables);
  rocksdb_options_set_create_if_missing(options, 1);
  rocksdb_options_set_compression(options, rocksdb_no_compression);
  char* error = nullptr;
  rocksdb_t* base = rocksdb_open(options, scratch.path("rocksdb").c_str(), &error);
  require(error == nullptr, "opening RocksDB");
  rocksdb_writeoptions_t* writing = rocksdb_writeoptions_create();
  rocksdb_readoptions_t* reading = rocksdb_readoptions_create();
  const Rates rates = one_at_a_time(
      load,
      [&](const char* key, const char* value) {
        return rocksdb_put(base, writing, key, key_size, value, load.size, &error), error == nullptr;
      },
      [&](const char* key, char* room) {
        rocksdb_pinnableslice_t* found = rocksdb_get_pinned(base, reading, key, key_size, &error);
        if (found == nullptr) return false;
        size_t size = 0;
        const char* value = rocksdb_pinnableslice_value(found, &size);
        std::memcpy(room, value, size);
        rocksdb_pinnableslice_destroy(found);
        return true;
      });
  rocksdb_close(base);
  rocksdb_readoptions_destroy(reading);
  rocksdb_writeoptions_destroy(writing);
  rocksdb_block_based_options_destroy(tables);
  rocksdb_options_destroy(options);
  return rates;
}

/// A transaction for each operation.
Rates lmdb(const Load& load) {
  const Scratch scratch;
  MDB_env* environment = nullptr;
  require(mdb_env_create(&environment) == 0 && mdb_env_set_mapsize(environment, (4_GiB).count) == 0 &&
              mdb_env_open(environment, scratch.path().c_str(), MDB_NOSYNC, 0600) == 0,
          "opening LMDB");
  const auto transact = [&](unsigned flags, const char* key, auto call) {
    MDB_txn* transaction = nullptr;
    MDB_dbi table = 0;
    MDB_val its_key{key_size, const_cast<char*>(key)};
    return mdb_txn_begin(environment, nullptr, flags, &transaction) == 0 &&
           mdb_dbi_open(transaction, nullptr, 0, &table) == 0 && call(transaction, table, &its_key) &&
           mdb_txn_commit(transaction) == 0;
  };
  const Rates rates = one_at_a_time(
      load,
      [&](const char* key, const char* bytes) {
        MDB_val value{load.size, const_cast<char*>(bytes)};
        return transact(0, key, [&](auto... where) { return mdb_put(where..., &value, 0) == 0; });
      },
      [&](const char* key, char* room) {
        MDB_val value{};
        return transact(MDB_RDONLY, key, [&](auto... where) {
          return mdb_get(where..., &value) == 0 && std::memcpy(room, value.mv_data, value.mv_size);
        });
      });
  mdb_env_close(environment);
  return rates;
}

using Contender = Rates (*)(const Load&);

/// Each is measured once a round, however many rows it is in.
const Rates& rates_of(Contender contender, size_t size, int round) {
  static std::map<std::tuple<Contender, size_t, int>, Rates> known;
  const auto [place, is_new] = known.try_emplace({contender, size, round});
  if (is_new) place->second = contender(Load{size > 1000 ? size_t{30'000} : 200'000, size});
  return place->second;
}

Row compare(const std::string& name, size_t size, Contender ours, Contender peer, double (*figure)(const Rates&),
            Target target = {}) {
  return {name, "kop/s", target, [=] {
            Samples samples;
            for (int round = 0; round < rounds; ++round) {
              samples.push_back({figure(rates_of(ours, size, round)), figure(rates_of(peer, size, round))});
            }
            return samples;
          }};
}

constexpr auto both = [](const Rates& rates) { return rates.both(); };
constexpr auto puts = [](const Rates& rates) { return rates.puts; };
constexpr auto gets = [](const Rates& rates) { return rates.gets; };
constexpr Contender single = labkvs<blocking>;
constexpr Contender piped = labkvs<pipelined>;

[[maybe_unused]] const std::array comparisons{
    compare("8KiB/put_and_get/files", 8192, single, files, both, at_least(3)),
    compare("8KiB/put_and_get_pipelined/files", 8192, piped, files, both, at_least(6)),
    compare("8KiB/put/rocksdb", 8192, single, rocksdb, puts, at_least(2)),
    compare("8KiB/get/rocksdb", 8192, single, rocksdb, gets),
    compare("8KiB/get_pipelined/rocksdb", 8192, piped, rocksdb, gets, at_least(1)),
    compare("8KiB/put/lmdb", 8192, single, lmdb, puts),
    compare("8KiB/get/lmdb", 8192, single, lmdb, gets),
    compare("8KiB/get_pipelined/lmdb", 8192, piped, lmdb, gets),
    compare("100B/put/rocksdb", 100, single, rocksdb, puts),
    compare("100B/put_pipelined/rocksdb", 100, piped, rocksdb, puts),
    compare("100B/get/rocksdb", 100, single, rocksdb, gets),
    compare("100B/get_pipelined/rocksdb", 100, piped, rocksdb, gets),
    compare("100B/put/lmdb", 100, single, lmdb, puts),
    compare("100B/get/lmdb", 100, single, lmdb, gets),
    compare("100B/get_pipelined/lmdb", 100, piped, lmdb, gets),
};

/// Of a store of 100 B values that was just mounted.
struct Scale {
  double mount_seconds;
  double index_bytes_a_key;
  double nanoseconds_an_operation;
};

Scale measure_scale(size_t count) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
  Load load{count, 100};
  pipelined(client::Store{"kv::/lab"}, load);
  output_of({weir_program(), "unmount", "--force", "kv::/lab"});
  const double mount_seconds = seconds_of([&] { daemon.mount_stack(); });
  const client::Store store{"kv::/lab"};
  const weir_kv_space space = store.usage();
  require(space.keys == count, "recovery");
  // The keys that are read are not those that were just written, which the tail would serve.
  for (std::string* keys : {&load.put_keys, &load.get_keys}) keys->resize(20'000 * (key_size + 1));
  return {mount_seconds, static_cast<double>(space.index_memory) / static_cast<double>(count),
          1e6 / blocking(store, load).both()};
}

const std::vector<std::pair<Scale, Scale>>& scales() {
  static const auto measured = [] {
    std::vector<std::pair<Scale, Scale>> all(rounds);
    for (auto& [large, small] : all)
      std::tie(large, small) = std::pair{measure_scale(1'000'000), measure_scale(100'000)};
    return all;
  }();
  return measured;
}

Row at_scale(const std::string& name, const char* unit, Target target, double Scale::*figure, bool has_peer = false) {
  return {name, unit, target, [=] {
            Samples samples;
            for (const auto& [large, small] : scales())
              samples.push_back({large.*figure, has_peer ? small.*figure : 0});
            return samples;
          }};
}

const Tenfold many_keys{
    "storing and mounting a million keys", 1'000'000,
    [](size_t count) {
      const Scratch scratch;
      const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
      const Rates rates = pipelined(client::Store{"kv::/lab"}, Load{count, 100});
      output_of({weir_program(), "unmount", "--force", "kv::/lab"});
      const double seconds = 2e-3 * static_cast<double>(count) / rates.both();
      return Usage{seconds + seconds_of([&] { daemon.mount_stack(); }), peak_mebibytes(daemon.pid())};
    },
    1};

[[maybe_unused]] const std::array million{
    at_scale("million_keys/mount", "s", at_most(2), &Scale::mount_seconds),
    at_scale("million_keys/index_for_each", "B", at_most(100), &Scale::index_bytes_a_key),
    at_scale("million_keys/operation/100000_keys", "ns", at_most(1.5), &Scale::nanoseconds_an_operation, true),
};

}  // namespace
}  // namespace weir::bench
