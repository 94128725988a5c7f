// labkvs, hosted and in a daemon, beside a file for each key, RocksDB and LMDB. In each a put that has returned
// survives the death of any process and is not synced, and reads find the page cache warm. Every get copies its value
// to the caller.
#include <fcntl.h>
#include <fmt/core.h>
#include <lmdb.h>
#include <rocksdb/c.h>

#include <cstring>
#include <map>
#include <random>
#include <thread>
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

/// Each value is copied into the queue's buffer, or out of it.
Rates pipelined(const client::Store& store, const Load& load) {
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

template <Rates (*use)(const client::Store&, const Load&)>
Rates labkvs(const Load& load) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
  return use(client::Store{"kv::/lab"}, load);
}

std::string stack_file(const Scratch& scratch, const std::string& mount, const std::string& modules, Bytes size) {
  return scratch.write("own.yaml", "{mount: '" + mount + "', modules: [" + modules +
                                       "{type: labkvs}, {type: disk, size: " + std::to_string(size.count) +
                                       ", device: " + scratch.path("own.img") + "}]}");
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

/// As they are before a StoreDaemon pins this process.
const std::vector<int> cpus = [] {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> all;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) all.push_back(cpu);
  }
  return all;
}();

/// Thousands of calls a second, of threads that share the load's keys out. Readers are pinned to the cores in turn,
/// since the scheduler takes longer to spread them than a round lasts. Writers share the cores with the store's own
/// threads.
double threaded(const client::Store& store, const Load& load, size_t thread_count, bool is_put) {
  const size_t passes = is_put ? 1 : 10;
  std::atomic<bool> has_failed = false;
  const auto call_all = [&](size_t thread) {
    cpu_set_t own{};
    for (const int cpu : is_put ? std::span{cpus} : std::span{cpus}.subspan(thread % cpus.size(), 1))
      CPU_SET(cpu, &own);
    ::sched_setaffinity(0, sizeof own, &own);
    std::string room(load.size, '\0');
    for (size_t pass = 0; pass < passes; ++pass) {
      for (size_t index = load.count() * thread / thread_count; index < load.count() * (thread + 1) / thread_count;
           ++index) {
        const char* key = load.key(is_put, index);
        const int64_t result = is_put ? weir_kv_put(store.handle(), key, key_size, load.value(index), load.size, 0)
                                      : weir_kv_get(store.handle(), key, key_size, room.data(), load.size, 0);
        if (result < 0) has_failed = true;
      }
    }
  };
  const double seconds = seconds_of([&] {
    std::vector<std::jthread> threads;
    for (size_t thread = 0; thread < thread_count; ++thread) threads.emplace_back(call_all, thread);
  });
  require(!has_failed, "a call");
  return static_cast<double>(passes * load.count()) / 1e3 / seconds;
}

Row scaling(const std::string& name, bool is_hosted, size_t size, bool is_put, size_t more, size_t fewer,
            Target target) {
  return {name + (is_put ? "/put/" : "/get/") + std::to_string(more) + "_threads/" + std::to_string(fewer), "kop/s",
          target, [=] {
            const Load load{size > 1000 ? size_t{30'000} : 200'000, size};
            if (is_put) {
              const auto rate = [&](size_t count) {
                const Opened opened{is_hosted, "kv::/lab", "", 4_GiB};
                warm_free_memory();
                return threaded(*opened.store, load, count, true);
              };
              return alternate(
                  rounds, [&] { return rate(more); }, [&] { return rate(fewer); });
            }
            const Opened opened{is_hosted, "kv::/lab", "", 4_GiB};
            blocking(*opened.store, load);
            opened.store->sync();
            const auto rate = [&](size_t count) { return threaded(*opened.store, load, count, false); };
            return alternate(
                3 * rounds, [&] { return rate(more); }, [&] { return rate(fewer); });
          }};
}

std::vector<Row> scale_all() {
  std::vector<Row> rows;
  for (const auto& [size_name, size] : {std::pair<std::string, size_t>{"8KiB", 8192}, {"100B", 100}}) {
    for (const bool is_hosted : {false, true}) {
      const std::string name = fmt::format("threads/{}/{}", size_name, is_hosted ? "hosted" : "daemon");
      for (const bool is_put : {false, true}) {
        rows.push_back(scaling(name, is_hosted, size, is_put, 2, 1, at_least(is_put ? 1.4 : 1.8)));
        rows.push_back(scaling(name, is_hosted, size, is_put, 16, 2, at_least(1)));
      }
    }
  }
  return rows;
}

[[maybe_unused]] const std::vector thread_rows = scale_all();

struct Overwrites {
  double thousands_a_second;
  double longest_milliseconds;
};

/// Random overwrites of 4 KiB, in a store of 1 GiB that has `percent` of its capacity in use. The first half of them
/// brings the log round the device, and only their longest call counts.
Overwrites overwrite(bool is_hosted, bool is_file, uint64_t percent) {
  constexpr size_t size = 4096;
  const Opened opened{is_hosted, is_file ? "fs::/lab" : "kv::/lab", is_file ? "{type: labfs}, " : "", 1_GiB};
  weir_stack* stack = opened.store->handle();
  const Load load{1, size};
  const weir_file file = is_file ? weir_file_open(stack, WEIR_ROOT, "file", O_CREAT | O_RDWR, 0600) : 0;
  const auto write = [&](uint64_t place) {
    const std::array<uint64_t, 2> key{mix(1, place), place};
    require((is_file ? weir_file_write(stack, file, load.value(place), size, place * size)
                     : weir_kv_put(stack, key.data(), sizeof key, load.value(place), size, 0)) >= 0,
            "a write");
  };
  const auto is_full = [&] {
    struct statvfs space {};
    if (is_file) require(weir_file_statvfs(stack, &space) == 0, "statvfs");
    const weir_kv_space usage =
        is_file ? weir_kv_space{space.f_blocks, space.f_blocks - space.f_bfree, 0, 0} : opened.store->usage();
    return usage.used * 100 >= usage.capacity * percent;
  };
  uint64_t places = 0;
  while (places % 256 != 0 || !is_full()) write(places++);

  // A write to a file rewrites its whole block of 16 KiB.
  const size_t count = (1_GiB).count / size / (is_file ? 4 : 1);
  std::mt19937_64 random;
  double longest = 0;
  const auto write_all = [&] {
    for (size_t done = 0; done < count; ++done)
      longest = std::max(longest, seconds_of([&] { write(random() % places); }));
  };
  write_all();
  const double seconds = seconds_of(write_all);
  return {static_cast<double>(count) / 1e3 / seconds, longest * 1e3};
}

std::vector<Row> overwrite_all() {
  std::vector<Row> rows;
  for (const bool is_file : {false, true}) {
    for (const bool is_hosted : {false, true}) {
      const auto measured = [=,
                             all = std::make_shared<std::vector<std::pair<Overwrites, Overwrites>>>()](auto figures) {
        while (all->size() < rounds)
          all->emplace_back(overwrite(is_hosted, is_file, 80), overwrite(is_hosted, is_file, 1));
        Samples samples;
        for (const auto& [full, empty] : *all) samples.push_back(figures(full, empty));
        return samples;
      };
      const std::string name =
          fmt::format("80_percent_full/{}/{}", is_file ? "file" : "keys", is_hosted ? "hosted" : "daemon");
      rows.emplace_back(name + "/1_percent", "kop/s", at_least(0.6), [=] {
        return measured([](Overwrites full, Overwrites empty) {
          return Sample{full.thousands_a_second, empty.thousands_a_second};
        });
      });
      rows.emplace_back(name + "/longest_call", "ms", at_most(100), [=] {
        return measured([](Overwrites full, Overwrites /*empty*/) { return Sample{full.longest_milliseconds}; });
      });
    }
  }
  return rows;
}

[[maybe_unused]] const std::vector overwrite_rows = overwrite_all();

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
