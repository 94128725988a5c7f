// labkvs, hosted and in a daemon, beside a file for each key, RocksDB and LMDB. In each a put that has returned
// survives the death of any process and is not synced, and reads find the page cache warm. Every get copies its value
// to the caller.
#include <fcntl.h>
#include <lmdb.h>
#include <rocksdb/c.h>

#include <cstring>
#include <map>

#include "bench/support/key_work.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

template <Rates (*use)(const client::Store&, const Load&)>
Rates labkvs(const Load& load) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
  return use(client::Store{"kv::/lab"}, load);
}

Rates hosted(const Load& load) {
  const Scratch scratch;
  return blocking(client::Store{stack_file(scratch, "kv::/lab", "", 4_GiB)}, load);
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

/// With its defaults, but for a Bloom filter, no compression, and a block cache as large as labkvs's shared cache.
Rates rocksdb(const Load& load) {
  const Scratch scratch;
  rocksdb_options_t* options = rocksdb_options_create();
  rocksdb_block_based_table_options_t* tables = rocksdb_block_based_options_create();
  rocksdb_block_based_options_set_filter_policy(tables, rocksdb_filterpolicy_create_bloom_full(10));
  rocksdb_cache_t* cache = rocksdb_cache_create_lru((1_GiB).count);
  rocksdb_block_based_options_set_block_cache(tables, cache);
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
  rocksdb_cache_destroy(cache);
  return rates;
}

/// A transaction for each operation. The gets renew one, which is the fastest way to see the latest data.
Rates lmdb(const Load& load) {
  const Scratch scratch;
  MDB_env* environment = nullptr;
  require(mdb_env_create(&environment) == 0 && mdb_env_set_mapsize(environment, (4_GiB).count) == 0 &&
              mdb_env_open(environment, scratch.path().c_str(), MDB_NOSYNC, 0600) == 0,
          "opening LMDB");
  MDB_txn* reading = nullptr;
  MDB_dbi table = 0;
  require(
      mdb_txn_begin(environment, nullptr, MDB_RDONLY, &reading) == 0 && mdb_dbi_open(reading, nullptr, 0, &table) == 0,
      "opening LMDB");
  mdb_txn_reset(reading);
  const Rates rates = one_at_a_time(
      load,
      [&](const char* key, const char* bytes) {
        MDB_val its_key{key_size, const_cast<char*>(key)};
        MDB_val value{load.size, const_cast<char*>(bytes)};
        MDB_txn* writing = nullptr;
        return mdb_txn_begin(environment, nullptr, 0, &writing) == 0 &&
               mdb_put(writing, table, &its_key, &value, 0) == 0 && mdb_txn_commit(writing) == 0;
      },
      [&](const char* key, char* room) {
        MDB_val its_key{key_size, const_cast<char*>(key)};
        MDB_val value{};
        const bool is_found = mdb_txn_renew(reading) == 0 && mdb_get(reading, table, &its_key, &value) == 0;
        if (is_found) std::memcpy(room, value.mv_data, value.mv_size);
        mdb_txn_reset(reading);
        return is_found;
      });
  mdb_txn_abort(reading);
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
constexpr auto first_gets = [](const Rates& rates) { return rates.first_gets; };
constexpr auto gets = [](const Rates& rates) { return rates.gets; };
constexpr Contender single = labkvs<blocking>;
constexpr Contender piped = labkvs<pipelined>;

std::vector<Row> compare_all() {
  std::vector<Row> rows{compare("8KiB/put_and_get/files", 8192, single, files, both, at_least(3))};
  for (const auto& [name, size] : {std::pair<std::string, size_t>{"8KiB", 8192}, {"100B", 100}}) {
    for (const auto& [where, ours] : {std::pair<const char*, Contender>{"/daemon", single}, {"/hosted", hosted}}) {
      rows.push_back(
          compare(name + where + "/put/rocksdb", size, ours, rocksdb, puts, size == 8192 ? at_least(2) : Target{}));
      rows.push_back(compare(name + where + "/put/lmdb", size, ours, lmdb, puts));
      rows.push_back(compare(name + where + "/get/rocksdb", size, ours, rocksdb, gets, at_least(2)));
      rows.push_back(compare(name + where + "/get/lmdb", size, ours, lmdb, gets, at_least(0.8)));
      rows.push_back(compare(name + where + "/first_get/rocksdb", size, ours, rocksdb, first_gets));
      rows.push_back(compare(name + where + "/first_get/lmdb", size, ours, lmdb, first_gets));
    }
    rows.push_back(compare(name + "/daemon/put_pipelined/blocking", size, piped, single, puts));
    rows.push_back(compare(name + "/daemon/first_get_pipelined/blocking", size, piped, single, first_gets));
  }
  return rows;
}

[[maybe_unused]] const std::vector comparisons = compare_all();

}  // namespace
}  // namespace weir::bench
