// How labkvs's puts and gets scale with threads that use different keys.
#include <fmt/core.h>
#include <sched.h>

#include <atomic>
#include <thread>

#include "bench/support/key_work.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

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

}  // namespace
}  // namespace weir::bench
