// IO-Sets: the simulator's speed, the paper's sweep, and its practical run with real processes.
#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <sstream>
#include <thread>

#include "base/fields.hpp"
#include "base/yaml.hpp"
#include "bench/support/cluster.hpp"
#include "bench/support/row.hpp"
#include "controller/policy/amounts.hpp"
#include "controller/sim/exact.hpp"

namespace weir::bench {
namespace {

using namespace controller;

const SetPolicy& set_10 = set_policies[0];
const SetPolicy& fair_share = set_policies[1];

Workload workload_of(const std::string& text) {
  Warnings warnings;
  return must(read_workload(must(parse_yaml(text)), warnings));
}

Metrics simulated(const Workload& workload, const SetPolicy& policy) {
  return simulate(workload, must(jobs_of(workload)), policy);
}

Workload papers_mix(int high, int medium, int low, int seed = 1) {
  const auto group = [](int count, const char* period) {
    return "{count: " + std::to_string(count) + ", period: " + period + "},";
  };
  return workload_of("{window: [6000, 14000], noise: 0.1, seed: " + std::to_string(seed) + ", generate: {groups: [" +
                     group(high, "10") + group(medium, "100") + group(low, "1000") + "]}}");
}

double milliseconds_for(int jobs) {
  Workload workload = papers_mix(jobs / 3, jobs / 3, jobs / 3);
  workload.window.value.back().value = 20000;
  return 1e3 * seconds_of([&] { simulated(workload, set_10); });
}

/// One sample for each mix: the mean I/O slowdown of SET-10, and of fair sharing.
Samples sweep() {
  constexpr int seeds = 20;
  LineChart chart{"I/O slowdown of 60 jobs, as the mean of 20 seeds",
                  "high-frequency jobs, of the 40 that are not medium",
                  "slowdown",
                  {},
                  true};
  for (const SetPolicy& policy : set_policies) {
    Series& series = chart.series.emplace_back(Series{policy.name});
    for (int high = 0; high <= 40; high += 5) {
      double sum = 0;
      for (int seed = 1; seed <= seeds; ++seed)
        sum += simulated(papers_mix(high, 20, 40 - high, seed), policy).io_slowdown;
      series.points.emplace_back(high, sum / seeds);
    }
  }
  plot("io-sets", chart);
  Samples samples;
  for (size_t mix = 0; mix < chart.series[0].points.size(); ++mix) {
    samples.push_back({chart.series[0].points[mix].second, chart.series[1].points[mix].second});
  }
  return samples;
}

// The paper's run has periods of 64 s and 640 s; these are a tenth of that. Each job is in I/O a sixteenth of its
// time.
constexpr std::array periods{6.4, 64.0};
constexpr int job_count = 16;
constexpr int high_count = 8;
constexpr std::pair window{66.0, 258.0};
constexpr double capacity = 128 << 20;

double period_of(int job) { return periods[job % job_count < high_count ? 0 : 1]; }
double now() { return in_seconds(std::chrono::steady_clock::now().time_since_epoch()); }

/// Prints its progress inside the window.
int iterate(const Words& arguments) {
  const int file = ::open(arguments.at(0).c_str(), O_RDONLY);
  const double start = std::stod(arguments.at(1));
  const double period = std::stod(arguments.at(2));
  static std::array<char, 32 << 10> buffer;
  Progress progress;
  double time = 0;
  while (time < window.second) {
    const double until = std::min(time + period * 15 / 16, window.second);
    progress.compute += std::max(0.0, until - std::max(time, window.first));
    std::this_thread::sleep_for(std::chrono::duration<double>{start + until - now()});
    for (auto calls = std::lround(period / 16 * capacity / buffer.size()); calls > 0 && now() - start < window.second;
         --calls) {
      if (::pread(file, buffer.data(), buffer.size(), 0) > 0 && now() - start >= window.first)
        progress.io += buffer.size() / capacity;
    }
    time = now() - start;
  }
  std::cout << progress.compute << ' ' << progress.io;
  return 0;
}

const Subject job_subject{"job", iterate};

/// The stack's own rate stands in for the device. Its burst is small, since a device has none.
struct LiveRun {
  enum class Mode { fair, declared, detected };

  LiveRun(Mode mode, double start, int count = job_count) {
    if (mode != Mode::fair) cluster.start_controller("capacity: 128M, algorithm: io_sets", "interval: 5ms");
    const std::string file = cluster.scratch.sparse("data/file", 1_MiB);
    for (int job = 0; job < count; ++job) {
      Words options{"--job", std::to_string(job)};
      if (mode == Mode::declared) options.push_back("--period=" + std::to_string(period_of(job)) + 's');
      jobs.emplace_back(cluster.run_on(0, options) +
                        Words{own_program(), "job", file, std::to_string(start), std::to_string(period_of(job))});
    }
  }

  Metrics finish() {
    std::vector<Progress> progress;
    for (Process& job : jobs) std::istringstream{job.finish()} >> progress.emplace_back().compute >> progress.back().io;
    return metrics_of(window.second - window.first, progress);
  }

  Cluster cluster{1, "{type: classifier}, {type: token_bucket, rate: 128M, burst: 512K}"};
  std::list<Process> jobs;
};

struct Practice {
  Metrics fair;
  Metrics declared;
  Metrics detected;
  Metrics model;
  Metrics model_of_fair;
  double worst_period_error = 0;
};

/// The three run side by side, each with a daemon of its own.
Practice practise() {
  const double start = now() + 3;
  LiveRun fair{LiveRun::Mode::fair, start};
  LiveRun declared{LiveRun::Mode::declared, start};
  LiveRun detected{LiveRun::Mode::detected, start};
  Practice practice;
  for (std::vector<bool> is_checked(job_count); now() < start + window.second - 1; std::this_thread::sleep_for(500ms)) {
    const Value status = detected.cluster.status();
    for (const Value& job : field_of(field_of(status, "shares").items.at(0), "jobs").items) {
      const int number = std::stoi(field_of(job, "channel").text.substr(std::string_view{"jobs/"}.size()));
      if (number_at(job, "phases") < 3 || is_checked[number]) continue;
      is_checked[number] = true;
      practice.worst_period_error =
          std::max(practice.worst_period_error, std::abs(number_at(job, "period_seconds") / period_of(number) - 1));
    }
  }
  practice.fair = fair.finish();
  practice.declared = declared.finish();
  practice.detected = detected.finish();

  Workload workload;
  workload.window.value = {{window.first}, {window.second}};
  for (int job = 0; job < job_count; ++job)
    workload.jobs.push_back({{}, {}, {period_of(job) * 15 / 16}, {period_of(job) / 16}, {1000}});
  practice.model = simulated(workload, set_10);
  practice.model_of_fair = simulated(workload, fair_share);
  return practice;
}

const Practice& practice() {
  static const Practice result = practise();
  return result;
}

/// With ten times the jobs the device is never free.
const Tenfold many_jobs{"30 s of 16 live jobs", job_count,
                        [](size_t count) {
                          const LiveRun run{LiveRun::Mode::declared, now(), static_cast<int>(count)};
                          std::this_thread::sleep_for(30s);
                          return run.cluster.usage();
                        },
                        1};

Row against(const std::string& name, Metrics Practice::*ours, Metrics Practice::*peer, double Metrics::*metric,
            Target target) {
  return {name, "", target, [=] { return Samples{{practice().*ours.*metric, practice().*peer.*metric}}; }};
}

[[maybe_unused]] const std::array rows{
    Row{"sim: 60 jobs over 20,000 s", "ms", at_most(50),
        [] {
          return alternate(
              9, [] { return milliseconds_for(60); }, [] { return 0; });
        }},
    Row{"tenfold: sim of 60 jobs: time", "ms", Tenfold::target,
        [] {
          return alternate(
              9, [] { return milliseconds_for(600); }, [] { return milliseconds_for(60); });
        }},
    Row{"sim: sweep, I/O slowdown of SET-10 / fair sharing", "", at_most(0.75), sweep},
    against("live: utilization / simulated", &Practice::declared, &Practice::model, &Metrics::utilization,
            at_least(0.965)),
    against("live: max stretch / simulated", &Practice::declared, &Practice::model, &Metrics::max_stretch,
            at_most(1.035)),
    against("live: I/O slowdown / simulated", &Practice::declared, &Practice::model, &Metrics::io_slowdown,
            at_most(1.035)),
    against("live: I/O slowdown / fair sharing", &Practice::declared, &Practice::fair, &Metrics::io_slowdown,
            at_most(0.75)),
    against("live: the same as the simulator predicts it", &Practice::model, &Practice::model_of_fair,
            &Metrics::io_slowdown, {}),
    against("live: the same with nothing declared", &Practice::detected, &Practice::fair, &Metrics::io_slowdown,
            at_most(0.75)),
    Row{"live: worst detected period after three iterations", "% off", at_most(5),
        [] { return Samples{{100 * practice().worst_period_error}}; }},
};

}  // namespace
}  // namespace weir::bench
