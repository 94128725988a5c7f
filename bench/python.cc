// The Python package beside the lmdb package. python_gets.py does the timing; WEIR_BENCH_PYTHON names another Python.
#include <fmt/core.h>

#include <map>
#include <sstream>

#include "base/processes.hpp"
#include "bench/support/row.hpp"
#include "bench/support/store_daemon.hpp"

namespace weir::bench {
namespace {

using Figures = std::map<std::string, Samples>;

/// The script prints a line for each sample: Weir's rate, lmdb's, and the row's name.
Figures measure(bool is_hosted, size_t value_size, size_t keys) {
  const Scratch scratch;
  std::optional<StoreDaemon> daemon;
  std::string store = "kv::/lab";
  if (is_hosted) {
    store = scratch.write("store.yaml", "{mount: 'kv::/lab', modules: [{type: labkvs}, {type: disk, size: 4GiB, " +
                                            ("device: " + scratch.path("store.img")) + "}]}");
  } else {
    daemon.emplace(scratch, store, "{type: labkvs}, ");
  }
  warm_free_memory();
  const std::string python = environment_variable("WEIR_BENCH_PYTHON");
  std::istringstream lines{output_of({"env", "PYTHONPATH=" WEIR_PACKAGE ":" + environment_variable("PYTHONPATH"),
                                      python.empty() ? WEIR_PYTHON : python, WEIR_SCRIPT, store, scratch.path("lmdb"),
                                      std::to_string(value_size), std::to_string(keys)})};
  Figures figures;
  std::string name;
  for (Sample sample; lines >> sample.ours >> sample.peer >> name;) figures[name].push_back(sample);
  return figures;
}

const std::vector<Row> rows = [] {
  const std::vector<std::pair<const char*, Target>> works{{"get/lmdb_one_txn", at_least(0.5)},
                                                          {"get/lmdb_txn_per_get", at_least(0.5)},
                                                          {"first_get/lmdb_one_txn", at_least(0.5)},
                                                          {"first_get/lmdb_txn_per_get", at_least(0.5)},
                                                          {"missing_key/lmdb_one_txn", {}},
                                                          {"get_many/lmdb_getmulti", {}},
                                                          {"put/lmdb_txn_per_put", {}}};
  std::vector<Row> all;
  for (const auto& [label, size, keys] :
       {std::tuple{"100B", 100, 200'000}, {"8KiB", 8192, 30'000}, {"128KiB", 131'072, 3000}}) {
    for (const bool is_hosted : {false, true}) {
      const auto figures = std::make_shared<Figures>();
      for (const auto& [work, target] : works) {
        all.emplace_back(fmt::format("{}/{}/{}", label, is_hosted ? "hosted" : "daemon", work), "kop/s", target,
                         [figures, is_hosted, size = size, keys = keys, work = work] {
                           if (figures->empty()) *figures = measure(is_hosted, size, keys);
                           return figures->at(work);
                         });
      }
    }
  }
  return all;
}();

}  // namespace
}  // namespace weir::bench
