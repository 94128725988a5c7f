// The experiments of IOFlow and PAIO, with real daemons and real readers, scaled to one machine.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <random>
#include <thread>

#include "bench/support/cluster.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

using controller::LineChart;
using Clock = std::chrono::steady_clock;

constexpr double mebibyte = 1U << 20U;
constexpr Bytes call_size = 64_KiB;
constexpr Duration sample_time = 20ms;

/// Shared between the benchmark and a tenant's readers.
struct Tenant {
  std::atomic<bool> is_on;
  std::atomic<uint64_t> bytes;
};
using Tenants = std::array<Tenant, 4>;

Tenants& map_tenants(const std::string& path) {
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  void* memory = ::mmap(nullptr, sizeof(Tenants), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ::close(file);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map " + path};
  return *static_cast<Tenants*>(memory);
}

int read_while_on(const Words& arguments) {
  Tenant& tenant = map_tenants(arguments.at(0)).at(std::stoul(arguments.at(1)));
  const int file = ::open(arguments.at(2).c_str(), O_RDONLY);
  static std::array<char, call_size.count> buffer;
  for (;;) {
    while (!tenant.is_on) std::this_thread::sleep_for(2ms);
    tenant.bytes += static_cast<uint64_t>(::pread(file, buffer.data(), buffer.size(), 0));
  }
}

const Subject reader{"read", read_while_on};

/// Four tenants, and their MiB at every sample.
class Experiment {
 public:
  Experiment(Cluster& cluster, const Words& names)
      : cluster_{cluster}, names_{names}, tenants_{map_tenants(cluster.scratch.sparse("tenants", 4_KiB))} {}

  void add_reader(size_t tenant, int node, const Words& options = {}) {
    const std::string file = cluster_.scratch.sparse("data/" + std::to_string(readers_.size()), call_size);
    readers_.emplace_back(cluster_.run_on(node, options + Words{"--job", names_[tenant]}) +
                          Words{own_program(), "read", cluster_.scratch.path("tenants"), std::to_string(tenant), file});
  }

  /// `is_on` is asked at every sample, until it says no of all after `least_seconds`.
  void run(double least_seconds, const std::function<bool(size_t tenant, double seconds, double moved)>& is_on) {
    std::this_thread::sleep_for(500ms);
    for (auto next = Clock::now();; std::this_thread::sleep_until(next += sample_time)) {
      const double seconds = seconds_at(samples_.size());
      bool is_any_on = false;
      for (size_t tenant = 0; double& moved : samples_.emplace_back()) {
        moved = static_cast<double>(tenants_[tenant].bytes) / mebibyte;
        is_any_on = (tenants_[tenant].is_on = is_on(tenant, seconds, moved)) || is_any_on;
        ++tenant;
      }
      if (!is_any_on && seconds >= least_seconds) return;
    }
  }

  [[nodiscard]] double rate(size_t tenant, double from, double to) const {
    const auto at = [&](double seconds) {
      return samples_.at(static_cast<size_t>(std::lround(seconds / seconds_at(1))))[tenant];
    };
    return (at(to) - at(from)) / (to - from);
  }
  [[nodiscard]] double seconds() const { return seconds_at(samples_.size() - 1); }

  void draw(const std::string& name, const std::string& title) const {
    LineChart chart{title, "seconds", "MiB/s"};
    for (size_t tenant = 0; tenant < names_.size(); ++tenant) {
      auto& points = chart.series.emplace_back(controller::Series{names_[tenant]}).points;
      for (int tenth = 1; tenth <= seconds() * 10; ++tenth)
        points.emplace_back(tenth / 10.0, rate(tenant, (tenth - 1) / 10.0, tenth / 10.0));
    }
    plot(name, chart);
  }

 private:
  static double seconds_at(size_t sample) { return std::chrono::duration<double>{sample_time * sample}.count(); }

  Cluster& cluster_;
  Words names_;
  Tenants& tenants_;
  std::list<Process> readers_;
  std::vector<std::array<double, 4>> samples_;
};

std::string policies_for(const Words& names, const std::array<double, 4>& minimums) {
  std::string text = "policies: [";
  for (size_t index = 0; const std::string& name : names) {
    text += "{name: " + name + ", match: {job: " + name + "}, min: " + std::to_string(minimums.at(index++)) + "M},";
  }
  return text + ']';
}

struct TableFive {
  /// For each phase: the lowest rate of a backlogged tenant over its minimum, and the capacity that was used.
  Samples worst_tenant;
  Samples used;
  Samples milliseconds_to_wake;
  Usage usage;
};

/// All four are busy, then each rests in turn. The first has four times the readers of the others.
TableFive run_table_five(size_t scale) {
  constexpr std::array<double, 4> minimums{80, 80, 250, 150};
  constexpr double capacity = 560;
  constexpr int phase_seconds = 3;
  constexpr int phases = 6;
  constexpr double settling = 0.5;
  const Words names{"index", "data", "message", "log"};
  Cluster cluster{3, "{type: classifier}, {type: token_bucket}"};
  cluster.start_controller("capacity: 560M", policies_for(names, minimums));
  Experiment experiment{cluster, names};
  for (size_t group = 0; group < 3 * scale; ++group) {
    for (const size_t tenant : {0, 0, 0, 0, 1, 2, 3}) experiment.add_reader(tenant, static_cast<int>(group % 3));
    // Or the first phase would be spent on starting them.
    std::this_thread::sleep_for(100ms);
  }
  const auto is_on = [](size_t tenant, double seconds, double /*moved*/) {
    return seconds < phases * phase_seconds && static_cast<size_t>(seconds / phase_seconds) != tenant + 1;
  };
  experiment.run(phases * phase_seconds, is_on);
  if (scale == 1)
    experiment.draw("minimums", "Minimums of 80, 80, 250 and 150 MiB/s over three daemons; each tenant rests in turn");

  TableFive result;
  result.usage = cluster.usage();
  for (int phase = 0; phase < phases; ++phase) {
    const double start = phase * phase_seconds;
    Sample worst{1e9, 1};
    double total = 0;
    for (size_t tenant = 0; tenant < minimums.size(); ++tenant) {
      const double rate = experiment.rate(tenant, start + settling, start + phase_seconds);
      total += rate;
      if (is_on(tenant, start, 0) && rate / minimums[tenant] < worst.ours / worst.peer)
        worst = {rate, minimums[tenant]};
    }
    result.worst_tenant.push_back(worst);
    result.used.push_back({total, capacity});
    if (phase < 2) continue;
    const auto woken = static_cast<size_t>(phase - 2);
    int waited_ms = 0;
    while (waited_ms < 2000 &&
           experiment.rate(woken, start + waited_ms / 1e3, start + waited_ms / 1e3 + 0.2) < 0.97 * minimums[woken]) {
      waited_ms += 20;
    }
    result.milliseconds_to_wake.push_back({static_cast<double>(waited_ms)});
  }
  return result;
}

const TableFive& table_five(size_t scale = 1) {
  static std::map<size_t, TableFive> results;
  if (!results.contains(scale)) results[scale] = run_table_five(scale);
  return results[scale];
}

Samples lowest(const Samples& samples) {
  return {std::ranges::min(samples, {}, [](const Sample& sample) { return sample.ours / sample.peer; })};
}

enum class Control { none, fixed, weir, quick };

struct Training {
  double seconds;
  Sample worst_job;
};

/// A job alone reads at 421 MiB/s, as PAIO's does. With no control, the stack's rate stands in for the device.
Training train(Control control) {
  constexpr std::array<double, 4> minimums{150, 200, 300, 350};
  constexpr std::array<double, 4> epochs{6, 5, 5, 4};
  constexpr double epoch_mebibytes = 700;
  constexpr double stagger = 1.5;
  const Words names{"i1", "i2", "i3", "i4"};
  const std::string fixed = "channels: {i1: {rate: 150M}, i2: {rate: 200M}, i3: {rate: 300M}, i4: {rate: 350M}}";
  std::string rules;
  for (const std::string& name : names) rules += "{match: {job: " + name + "}, channel: " + name + "},";
  Cluster cluster{1, "{type: classifier, rules: [" + rules + "]}, {type: token_bucket, rate: 1G, " +
                         (control == Control::fixed ? fixed : "") + "}"};
  if (control >= Control::weir) {
    cluster.start_controller("capacity: 1G, spare: equal",
                             (control == Control::quick ? "interval: 20ms, " : "") + policies_for(names, minimums));
  }
  Experiment experiment{cluster, names};
  for (size_t job = 0; job < names.size(); ++job) experiment.add_reader(job, 0, {"--limit", "421M"});
  std::array<double, 4> ends{};
  experiment.run(4 * stagger, [&](size_t job, double seconds, double moved) {
    const bool is_on = seconds >= stagger * static_cast<double>(job) && moved < epochs[job] * epoch_mebibytes;
    if (is_on) ends[job] = seconds;
    return is_on;
  });
  if (control == Control::weir)
    experiment.draw("training", "Four training jobs with minimums of 150, 200, 300 and 350 MiB/s");

  Samples seconds;
  for (size_t job = 0; job < names.size(); ++job) {
    const double first = stagger * static_cast<double>(job) + 0.3;
    for (int second = 0; first + second + 1 < ends[job]; ++second) {
      seconds.push_back({experiment.rate(job, first + second, first + second + 1), minimums[job]});
    }
  }
  return {experiment.seconds(), lowest(seconds).front()};
}

const Training& training(Control control) {
  static std::map<Control, Training> results;
  if (!results.contains(control)) results[control] = train(control);
  return results[control];
}

[[maybe_unused]] const std::array rows{
    Row{"IOFlow: worst backlogged tenant / its minimum", "MiB/s", at_least(0.97),
        [] { return lowest(table_five().worst_tenant); }},
    Row{"IOFlow: use in the worst phase / capacity", "MiB/s", at_least(0.95), [] { return lowest(table_five().used); }},
    Row{"IOFlow: slowest tenant to wake to its minimum", "ms", at_most(300),
        [] { return Samples{std::ranges::max(table_five().milliseconds_to_wake, {}, &Sample::ours)}; }},
    Row{"PAIO: worst second of any job / its minimum", "MiB/s", at_least(1),
        [] { return Samples{training(Control::weir).worst_job}; }},
    Row{"PAIO: the same with no control", "MiB/s", {}, [] { return Samples{training(Control::none).worst_job}; }},
    Row{"PAIO: total time / no control", "s", at_most(1.05),
        [] {
          return Samples{{training(Control::weir).seconds, training(Control::none).seconds}};
        }},
    Row{"PAIO: the same with an interval of 20 ms", "s", at_most(1.05),
        [] {
          return Samples{{training(Control::quick).seconds, training(Control::none).seconds}};
        }},
    Row{"PAIO: total time / static limits",
        "s",
        {},
        [] {
          return Samples{{training(Control::weir).seconds, training(Control::fixed).seconds}};
        }},
    Row{"tenfold: IOFlow's 21 readers: worst tenant / its minimum", "MiB/s", at_least(0.97),
        [] { return lowest(table_five(10).worst_tenant); }},
};

const Tenfold many_readers{"IOFlow's 21 readers", 1, [](size_t scale) { return table_five(scale).usage; }, 1};

}  // namespace
}  // namespace weir::bench
