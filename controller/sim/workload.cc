#include "controller/sim/workload.hpp"

#include <cmath>
#include <numbers>
#include <set>
#include <weir/hash.hpp>
#include <weir/quantity.hpp>

#include "base/messages.hpp"

namespace weir {

Result<controller::Seconds> Codec<controller::Seconds>::read(const Value& value, Warnings& warnings) {
  constexpr double longest = 1e9;
  Result<double> seconds = Codec<double>::read(value, warnings);
  if (const Result<Duration> time = parse_duration(value.text); !seconds && time)
    seconds = std::chrono::duration<double>{*time}.count();
  if (!seconds || !(*seconds >= 0 && *seconds <= longest)) {
    return bad_input(value.where, "expected seconds from 0 to 1e9, not {}", in_quotes(value.text));
  }
  return controller::Seconds{*seconds + 0.0, value.where};
}

namespace controller {
namespace {

constexpr size_t most_jobs = 100'000;
constexpr double most_iterations = 5e8;
constexpr double shortest_period = 1e-6;

/// From 0 to 1. The standard library's distributions would give different numbers in different implementations.
double uniform(uint64_t seed, uint64_t stream, uint64_t index) {
  return (static_cast<double>(mix(mix(mix(0, seed), stream), index) >> 11U) + 0.5) * 0x1p-53;
}

double positive_normal(uint64_t seed, uint64_t stream, double mean, double deviation) {
  for (uint64_t draw = 2;; draw += 2) {
    const double radius = std::sqrt(-2 * std::log(uniform(seed, stream, draw)));
    const double value = mean + deviation * radius * std::cos(2 * std::numbers::pi * uniform(seed, stream, draw + 1));
    if (value >= shortest_period) return value;
  }
}

Result<> check(const Generator& generator) {
  size_t count = 0;
  for (const Generator::Group& group : generator.groups) {
    if (group.period.value < shortest_period) return bad_input(group.period.where, "a period is at least 1us");
    if (!(group.spread.value >= 0 && group.spread.value <= 10))
      return bad_input(group.spread.where, "a spread runs from 0 to 10");
    if ((count += group.count.value) > most_jobs)
      return bad_input(group.count.where, "a workload has at most 100,000 jobs");
  }
  if (!(generator.stress.value > 0)) return bad_input(generator.stress.where, "the stress is more than 0");
  return {};
}

Result<> check(const SimulatedDevice& device) {
  const auto check_speed = [](const Located<ByteRate>& rate) -> Result<> {
    if (rate.value.is_paused() || rate.value.is_unlimited())
      return bad_input(rate.where, "a device's rate must be a figure");
    return {};
  };
  WEIR_TRY(check_speed(device.rate));
  if (device.latency.value < shortest_period) return bad_input(device.latency.where, "a latency is at least 1us");
  for (double last = 0; const SimulatedDevice::Change& change : device.changes) {
    WEIR_TRY(check_speed(change.rate));
    if (change.at.value < std::exchange(last, change.at.value))
      return bad_input(change.at.where, "changes go in order of time");
  }
  return {};
}

Result<> generate(const Generator& generator, uint64_t seed, std::vector<PeriodicJob>& jobs) {
  // Different from the streams that the noise uses.
  const auto stream = [](size_t job) { return ~uint64_t{job}; };
  const size_t first = jobs.size();
  double sum = 0;
  for (const Generator::Group& group : generator.groups) {
    for (uint32_t count = 0; count < group.count.value; ++count) {
      const size_t job = jobs.size();
      const double period =
          positive_normal(seed, stream(job), group.period.value, group.period.value * group.spread.value);
      jobs.push_back(
          {.name = {"generated-" + std::to_string(job - first + 1), group.count.where},
           .release = {period * uniform(seed, stream(job), 0)},
           .compute = {period},
           .io = {uniform(seed, stream(job), 1)},
           .iterations = {static_cast<uint64_t>(std::ceil(generator.horizon.value / period)), group.period.where}});
      sum += jobs.back().io.value;
    }
  }
  for (PeriodicJob& job : std::span{jobs}.subspan(first)) {
    const double ratio = generator.stress.value * job.io.value / sum;
    if (ratio > 1) return bad_input(generator.stress.where, "so few jobs cannot make that much stress");
    job.io.value = ratio * job.compute.value;
    job.compute.value -= job.io.value;
  }
  return {};
}

}  // namespace

bool is_workload_file(const Value& document) {
  return std::ranges::any_of(std::array{"window", "jobs", "generate", "demands"},
                             [&](const char* key) { return document.find(key); });
}

Result<Workload> read_workload(const Value& document, Warnings& warnings) {
  auto workload = WEIR_TRY(Codec<Workload>::read(document, warnings));
  if (workload.version.value != 1)
    return bad_input(workload.version.where, "this Weir reads version 1 of the workload file");
  if (workload.window.value.size() != 2 || workload.begin() >= workload.end()) {
    return bad_input(workload.window.where, "the window is empty; write [BEGIN, END], with END after BEGIN");
  }
  if (!(workload.noise.value >= 0 && workload.noise.value < 1))
    return bad_input(workload.noise.where, "noise runs from 0 to under 1");
  if (workload.generate) WEIR_TRY(check(*workload.generate));
  std::set<std::string_view> names;
  for (const PeriodicJob& job : workload.jobs) {
    if (!names.insert(job.name.value).second)
      return bad_input(job.name.where, "there is already a job named {}", in_quotes(job.name.value));
    if (job.period() < shortest_period) return bad_input(job.io.where, "an iteration takes at least 1us");
    if (job.iterations.value == 0) return bad_input(job.iterations.where, "a job has at least one iteration");
  }
  for (const Demand& demand : workload.demands) {
    if (demand.to && demand.to->value <= demand.from.value)
      return bad_input(demand.to->where, "`to` must be after `from`");
    if (demand.size.value == 0_B) return bad_input(demand.size.where, "a call has at least one byte");
    if (demand.depth.value == 0) return bad_input(demand.depth.where, "a depth is at least 1");
  }
  if (workload.device) WEIR_TRY(check(*workload.device));
  if (workload.device && workload.demands.empty())
    return bad_input(workload.device->rate.where, "a device needs `demands`");

  const std::vector<PeriodicJob> jobs = WEIR_TRY(jobs_of(workload));
  if (jobs.empty() == workload.demands.empty())
    return bad_input(document.where, "a workload has either jobs or demands");
  for (const PeriodicJob& job : workload.jobs) {
    const double end = job.release.value + job.period() * static_cast<double>(job.iterations.value);
    if (job.release.value <= workload.begin() && end >= workload.end()) continue;
    warnings.push_back({.message = fmt::format("{} may not run for the whole window; the rest counts as waiting",
                                               in_quotes(job.name.value)),
                        .where = job.name.where});
  }
  return workload;
}

Value normal_form(const Workload& workload) { return Codec<Workload>::write(workload); }
OptionInfo describe_workload_file() { return Codec<Workload>::describe(); }

Result<std::vector<PeriodicJob>> jobs_of(const Workload& workload) {
  std::vector<PeriodicJob> jobs = workload.jobs;
  if (workload.generate) WEIR_TRY(generate(*workload.generate, workload.seed, jobs));
  double total = 0;
  for (const PeriodicJob& job : jobs) {
    total += std::min(static_cast<double>(job.iterations.value), workload.end() / job.period());
    if (total > most_iterations)
      return bad_input(job.iterations.where, "a workload has at most 500 million iterations");
  }
  return jobs;
}

double phase_length(const Workload& workload, double mean, size_t job, uint64_t phase) {
  const double noise = workload.noise.value;
  return noise == 0 ? mean : mean * (1 + noise * (2 * uniform(workload.seed, job, phase) - 1));
}

Metrics metrics_of(double window_seconds, std::span<const Progress> jobs) {
  Metrics metrics;
  double logarithms = 0;
  double count_with_io = 0;
  for (const Progress& job : jobs) {
    metrics.utilization += job.compute / window_seconds / static_cast<double>(jobs.size());
    metrics.max_stretch = std::max(metrics.max_stretch, window_seconds / (job.compute + job.io));
    if (job.io <= 0) continue;
    logarithms += std::log((window_seconds - job.compute) / job.io);
    ++count_with_io;
  }
  metrics.io_slowdown = count_with_io > 0 ? std::exp(logarithms / count_with_io) : 1;
  return metrics;
}

}  // namespace controller
}  // namespace weir
