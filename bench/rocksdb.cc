// RocksDB's tail latency under PAIO's bursty load, scaled down, on a share that serves in order.
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/rate_limiter.h>
#include <rocksdb/table.h>
#include <unistd.h>

#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <thread>
#include <weir/rocksdb.hpp>

#include "bench/support/cluster.hpp"
#include "bench/support/row.hpp"
#include "bench/support/share.hpp"

namespace weir::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int key_count = 100'000;
constexpr size_t value_size = 1024;
constexpr int client_count = 8;
constexpr int run_count = 5;
/// A valley of 2 s at a quarter of the rate comes before each peak of 10 s.
constexpr size_t usual_seconds = 24;
/// As in the paper, the writes of a peak are a twentieth of what the device can do.
constexpr int peak_rate = 3200;
constexpr int device_mebibytes = 32;
/// Both limiters are told a little less than the device can do.
constexpr int budget_mebibytes = 29;

int rate_in(int second) { return second % 12 < 2 ? peak_rate / 4 : peak_rate; }

std::unique_ptr<rocksdb::DB> open_store(const std::string& path, const std::string& setup) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = 4 << 20;
  options.target_file_size_base = 4 << 20;
  options.max_bytes_for_level_base = 16 << 20;
  options.max_background_flushes = 1;
  options.max_background_compactions = 7;
  options.max_subcompactions = 2;
  // The page cache would hide the device from a store this small.
  options.use_direct_reads = setup != "load";
  options.compaction_readahead_size = 1 << 20;
  rocksdb::BlockBasedTableOptions table;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  if (setup == "auto-tuned") {
    options.rate_limiter.reset(rocksdb::NewGenericRateLimiter(int64_t{budget_mebibytes} << 20, 100'000, 10,
                                                              rocksdb::RateLimiter::Mode::kAllIo, true));
  }
  if (setup == "listener") options.listeners.push_back(rocksdb_listener());
  rocksdb::DB* store = nullptr;
  if (const rocksdb::Status status = rocksdb::DB::Open(options, path, &store); !status.ok())
    throw std::runtime_error{status.ToString()};
  return std::unique_ptr<rocksdb::DB>{store};
}

void put(rocksdb::DB& store, uint64_t key) {
  static const std::string value(value_size, 'v');
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  if (!store.Put(options, std::to_string(key), value).ok()) std::abort();
}

/// Half reads and half writes. Prints the members of a Run, and then the 99th percentile of each second.
int drive(const Words& arguments) {
  const auto store = open_store(arguments.at(0), arguments.at(1));
  const int run_seconds = std::stoi(arguments.at(3));
  std::vector latencies(client_count, std::vector<std::vector<double>>(run_seconds));
  const auto start = Clock::now() + 100ms;
  std::vector<std::jthread> clients;
  for (int client = 0; client < client_count; ++client) {
    clients.emplace_back([&, client] {
      std::mt19937_64 random{std::stoul(arguments.at(2)) * client_count + client};
      std::string value;
      for (int second = 0; second < run_seconds; ++second) {
        for (int request = client; request < rate_in(second); request += client_count) {
          // From when it should have started, so that a stall counts for every request that it holds up.
          const auto due = start + 1s * second + Duration{1s} * request / rate_in(second);
          std::this_thread::sleep_until(due);
          const uint64_t key = random() % key_count;
          random() % 2 == 0 ? put(*store, key) : void(store->Get({}, std::to_string(key), &value));
          latencies[client][second].push_back(std::chrono::duration<double, std::milli>{Clock::now() - due}.count());
        }
      }
    });
  }
  clients.clear();
  const double seconds = std::chrono::duration<double>{Clock::now() - start}.count();
  std::vector<double> all;
  std::string by_second;
  for (int second = 0; second < run_seconds; ++second) {
    const auto first = std::ssize(all);
    for (const auto& own : latencies) all.insert(all.end(), own[second].begin(), own[second].end());
    by_second += ' ' + std::to_string(quantile({all.begin() + first, all.end()}, 0.99));
  }
  std::cout << static_cast<double>(all.size()) / seconds << ' ' << quantile(all, 0.99) << ' ' << cpu_seconds(::getpid())
            << ' ' << peak_mebibytes(::getpid()) << by_second << std::endl;
  std::_Exit(0);
}

const Subject driver{"drive", drive};

struct Run {
  double throughput = 0;
  double p99_ms = 0;
  /// Of the store's process, in which the stack runs.
  Usage usage;
  std::vector<std::pair<double, double>> p99_by_second;
};

bool uses_weir(const std::string& setup) { return setup == "unchanged" || setup == "listener" || setup == "latency"; }

/// Each run starts from a copy of the same store.
class Experiment {
 public:
  Experiment() {
    const auto store = open_store(scratch_.path("loaded"), "load");
    for (uint64_t index = 0; index < key_count; ++index) put(*store, index * 7919 % key_count);
    std::ignore = store->Flush({});
    for (uint64_t pending = 1; pending > 0; std::this_thread::sleep_for(200ms))
      store->GetIntProperty("rocksdb.num-running-compactions", &pending);
    std::string policy = output_of(
        {"cat", std::filesystem::path{weir_program()}.parent_path() / "../share/weir/stacks/policies/rocksdb.yaml"});
    policy.replace(policy.find("200MiB/s"), 3, std::to_string(budget_mebibytes));
    policy.replace(policy.find("10MiB/s"), 2, std::to_string(budget_mebibytes / 20));
    scratch_.write("policy.yaml", policy);
  }

  [[nodiscard]] Run run(const std::string& setup, int seed, size_t seconds) const {
    std::filesystem::remove_all(scratch_.path("served/store"));
    std::filesystem::copy(scratch_.path("loaded"), scratch_.path("served/store"));
    Share::Options link = Share::ordered();
    link.bandwidth = ByteRate{device_mebibytes << 20};
    const Share share{scratch_, link};
    const Words governed{weir_program(), "run", "--policy",
                         setup == "latency" ? "rocksdb-latency" : scratch_.path("policy.yaml"), "--"};
    std::istringstream output{output_of(
        (uses_weir(setup) ? governed : Words{}) +
        Words{own_program(), "drive", share.path() + "/store", setup, std::to_string(seed), std::to_string(seconds)})};
    Run run;
    output >> run.throughput >> run.p99_ms >> run.usage.seconds >> run.usage.mebibytes;
    for (double p99 = 0; output >> p99;) run.p99_by_second.emplace_back(run.p99_by_second.size() + 1, p99);
    return run;
  }

 private:
  Scratch scratch_{true};
};

std::map<std::string, std::vector<Run>> run_all() {
  const Experiment experiment;
  std::map<std::string, std::vector<Run>> runs;
  controller::LineChart chart{
      "RocksDB's 99th percentile, second by second, in the first run", "seconds", "ms", {}, true};
  for (int round = 0; round < run_count; ++round) {
    for (const std::string setup : {"plain", "auto-tuned", "latency", "unchanged", "listener"}) {
      const Run& run = runs[setup].emplace_back(experiment.run(setup, round, usual_seconds));
      if (round == 0) chart.series.push_back({uses_weir(setup) ? "Weir, " + setup : setup, run.p99_by_second});
    }
  }
  plot("rocksdb", chart);
  return runs;
}

const std::vector<Run>& runs_of(const std::string& setup) {
  static const auto all = run_all();
  return all.at(setup);
}

Row compare(const std::string& ours, const std::string& peer, double Run::*figure, Target target) {
  const bool is_latency = figure == &Run::p99_ms;
  return {(is_latency ? "p99: " : "offered load served: ") + ours + " / " + peer, is_latency ? "ms" : "op/s", target,
          [=] {
            Samples samples;
            for (int run = 0; run < run_count; ++run)
              samples.push_back({runs_of(ours)[run].*figure, runs_of(peer)[run].*figure});
            return samples;
          }};
}

[[maybe_unused]] const std::array rows{
    compare("latency", "plain", &Run::p99_ms, at_most(0.25)),
    compare("latency", "auto-tuned", &Run::p99_ms, at_most(1)),
    compare("latency", "plain", &Run::throughput, at_least(0.95)),
    compare("unchanged", "plain", &Run::p99_ms, at_most(0.25)),
    compare("listener", "plain", &Run::p99_ms, at_most(0.25)),
    compare("unchanged", "auto-tuned", &Run::p99_ms, at_most(1)),
    compare("listener", "auto-tuned", &Run::p99_ms, at_most(1)),
    compare("unchanged", "plain", &Run::throughput, at_least(0.95)),
    compare("listener", "plain", &Run::throughput, at_least(0.95)),
};

const Run& single_run(const std::string& setup, size_t seconds) {
  static std::map<std::pair<std::string, size_t>, Run> runs;
  if (!runs.contains({setup, seconds})) runs[{setup, seconds}] = Experiment{}.run(setup, 0, seconds);
  return runs[{setup, seconds}];
}

const Tenfold long_run{"24 s of RocksDB", usual_seconds,
                       [](size_t seconds) { return single_run("unchanged", seconds).usage; }, 1};
const Row long_latency{"tenfold: 24 s of RocksDB: p99, unchanged / auto-tuned", "ms", at_most(1), [] {
                         return Samples{{single_run("unchanged", 10 * usual_seconds).p99_ms,
                                         single_run("auto-tuned", 10 * usual_seconds).p99_ms}};
                       }};
const Row long_held{"tenfold: 24 s of RocksDB: p99, latency", "ms", {}, [] {
                      return Samples{{single_run("latency", 10 * usual_seconds).p99_ms}};
                    }};

}  // namespace
}  // namespace weir::bench
