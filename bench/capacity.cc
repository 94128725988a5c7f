// A minimum on storage whose capacity the controller is not told, or is told wrongly.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <thread>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "bench/support/cluster.hpp"
#include "bench/support/share.hpp"

namespace weir::bench {
namespace {

constexpr int run_count = 5;
constexpr int other_count = 6;
constexpr double mebibyte = 1 << 20;
/// The tenant has one reader, so the device's own queue gives it a seventh.
constexpr double minimum_part = 0.4;

/// In MiB/s.
struct Rates {
  double tenant = 0;
  double all = 0;
};

/// `capacity` is empty for no controller. The readers make direct calls of 1 MiB, each on a file of its own.
Rates run(bool is_share, const std::string& capacity, double minimum) {
  Cluster cluster{1, "{type: classifier, rules: [{match: {job: tenant}, channel: tenant}]}, {type: token_bucket}",
                  is_share};
  const std::string folder = cluster.scratch.path(is_share ? "served" : "data");
  std::filesystem::create_directories(folder);
  for (int file = 0; file <= other_count; ++file)
    output_of({"dd", "if=/dev/zero", "of=" + folder + '/' + std::to_string(file), "bs=1M", "count=128", "conv=fsync",
               "status=none"});
  std::optional<Share> share;
  if (is_share) share.emplace(cluster.scratch, Share::ordered("data"));
  if (!capacity.empty()) {
    cluster.start_controller(
        "capacity: " + capacity,
        fmt::format("policies: [{{name: tenant, match: {{job: tenant}}, min: {:.0f}M}}]", minimum));
  }
  std::list<Process> readers;
  for (int file = 0; file <= other_count; ++file) {
    readers.emplace_back(
        quietly(cluster.run_on(0, {"--job", file == 0 ? "tenant" : "other"}) +
                Words{"fio", "--name=reader", "--thread", "--direct=1", "--bs=1M", "--time_based", "--runtime=60",
                      "--output=/dev/null", "--filename=" + cluster.scratch.path("data/" + std::to_string(file))}));
  }
  const auto moved = [&] {
    const Value statistics = must(
        parse_json(output_of({"env", "WEIR_DIR=" + cluster.scratch.path("0"), weir_program(), "stats", "--json"})));
    Rates bytes;
    for (const Value& channel : items_at(items_at(statistics, "stacks").at(0), "channels")) {
      bytes.all += number_at(channel, "read_bytes") / mebibyte;
      if (text_at(channel, "name") == "tenant") bytes.tenant = number_at(channel, "read_bytes") / mebibyte;
    }
    return bytes;
  };
  std::this_thread::sleep_for(capacity.empty() ? 2s : 4s);
  const Rates before = moved();
  Rates after;
  const double seconds = seconds_of([&] {
    std::this_thread::sleep_for(capacity.empty() ? 2s : 6s);
    after = moved();
  });
  return {(after.tenant - before.tenant) / seconds, (after.all - before.all) / seconds};
}

struct Round {
  /// With no controller, all readers together show what the device delivers.
  std::map<std::string, Rates> rates;
  double minimum = 0;
};

const std::vector<Round>& rounds(bool is_share) {
  static std::map<bool, std::vector<Round>> all;
  while (all[is_share].size() < run_count) {
    const Rates bare = run(is_share, "", 0);
    const double minimum = std::round(bare.all * minimum_part);
    all[is_share].push_back({{{"no controller", bare},
                              {"auto", run(is_share, "auto", minimum)},
                              {"ten times too high", run(is_share, fmt::format("{:.0f}M", 10 * bare.all), minimum)}},
                             minimum});
  }
  return all[is_share];
}

void add_rows(bool is_share) {
  for (const std::string setup : {"no controller", "auto", "ten times too high"}) {
    const auto add = [&](const std::string& title, Target target,
                         const std::function<Sample(const Round&)>& sample_of) {
      const Row row{fmt::format("{}, {}: {}", is_share ? "share" : "disk", setup, title), "MiB/s", target, [=] {
                      Samples samples;
                      for (const Round& round : rounds(is_share)) samples.push_back(sample_of(round));
                      return samples;
                    }};
    };
    const bool is_controlled = setup != "no controller";
    add("tenant / its minimum", is_controlled ? at_least(0.95) : Target{}, [=](const Round& round) {
      return Sample{round.rates.at(setup).tenant, round.minimum};
    });
    if (!is_controlled) continue;
    add("all / the device", at_least(0.85), [=](const Round& round) {
      return Sample{round.rates.at(setup).all, round.rates.at("no controller").all};
    });
  }
}

[[maybe_unused]] const auto has_rows = std::ranges::for_each(std::array{false, true}, add_rows);

}  // namespace
}  // namespace weir::bench
