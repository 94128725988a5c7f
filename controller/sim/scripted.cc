#include "controller/sim/scripted.hpp"

#include "base/messages.hpp"
#include "base/names.hpp"
#include "controller/sim/model_cluster.hpp"

namespace weir::controller {
namespace {

using Load = ModelCluster::Load;

constexpr int steps_an_interval = 4;
constexpr int intervals_to_settle = 3;
constexpr double most_work = 2e7;
constexpr double most_points = 600;

Result<size_t> share_of(const Demand& demand, const Policies& policies) {
  std::vector<std::string> known;
  if (demand.share) {
    for (const Share& share : policies.shares) {
      if (known.emplace_back(share.name.value) == demand.share->value) return known.size() - 1;
    }
    return bad_input(demand.share->where, "no share is named {}{}", in_quotes(demand.share->value),
                     suggestion(demand.share->value, known));
  }
  const std::string name = parent_channel(demand.channel.value);
  for (const Policy& policy : policies.policies) {
    if (known.emplace_back(policy.name.value) == name) return policy.shares.front();
  }
  if (known.emplace_back("default") == name) return 0;
  return bad_input(demand.channel.where, "no policy is named {}{}", in_quotes(name), suggestion(name, known));
}

/// Says what one load wants, step by step.
struct Script {
  const Demand* demand = nullptr;
  const PeriodicJob* job = nullptr;
  /// Bytes that it has yet to move, in all or in this phase.
  double bytes_left = 0;
  double computes_until = 0;
  uint64_t iteration = 0;
  size_t channel = 0;
};

class Run {
 public:
  Run(const Workload& workload, const Policies& policies)
      : workload_{workload}, policies_{policies}, step_{policies.interval / steps_an_interval}, cluster_{policies} {}

  Result<Outcome> run() {
    WEIR_TRY(create_loads());
    const double seconds = in_seconds(step_);
    if (workload_.end() / in_seconds(policies_.interval) * static_cast<double>(loads_.size()) > most_work) {
      return bad_input(workload_.window.where, "that is over 20 million intervals times loads; shorten the window");
    }
    for (int step = 0; step < intervals_to_settle * steps_an_interval; ++step) cluster_.step(step_, loads_);
    const auto steps_a_point = std::max<int64_t>(
        steps_an_interval, std::llround((workload_.end() - workload_.begin()) / seconds / most_points));
    std::vector<double> unplotted(outcome_.channels.size());
    const int64_t first = std::llround(workload_.begin() / seconds);
    for (int64_t step = 0; step < std::llround(workload_.end() / seconds); ++step) {
      const double now = static_cast<double>(step) * seconds;
      for (size_t load = 0; load < loads_.size(); ++load) loads_[load].wanted = wanted(scripts_[load], now, seconds);
      change_speeds(now);
      cluster_.step(step_, loads_);
      std::vector<bool> is_active(unplotted.size());
      for (size_t load = 0; load < loads_.size(); ++load) {
        finish_step(load, now + seconds);
        if (step < first) continue;
        const size_t channel = scripts_[load].channel;
        unplotted[channel] += loads_[load].moved;
        outcome_.channels[channel].bytes += loads_[load].moved;
        outcome_.channels[channel].latencies.add(loads_[load].latencies);
        if (loads_[load].wanted > 0 && !is_active[channel]) outcome_.channels[channel].active_seconds += seconds;
        is_active[channel] = is_active[channel] || loads_[load].wanted > 0;
      }
      for (size_t channel = 0; step >= first && (step - first + 1) % steps_a_point == 0 && channel < unplotted.size();
           ++channel) {
        const double rate = std::exchange(unplotted[channel], 0) / (static_cast<double>(steps_a_point) * seconds);
        outcome_.timeline.series[channel].points.emplace_back(now + seconds, rate / (1U << 20U));
      }
    }
    for (size_t job = 0; job < jobs_.size(); ++job) progress_[job].io = outcome_.channels[job].bytes / capacity();
    if (!jobs_.empty()) outcome_.metrics = metrics_of(workload_.end() - workload_.begin(), progress_);
    return std::move(outcome_);
  }

 private:
  [[nodiscard]] double capacity() const { return policies_.shares.front().capacity[all_bytes]; }

  Result<> create_loads() {
    outcome_.timeline = {"What each channel reads", "seconds", "MiB/s"};
    jobs_ = WEIR_TRY(jobs_of(workload_));
    progress_.resize(jobs_.size());
    if (!jobs_.empty() && capacity() == unbounded) return bad_input({}, "periodic jobs need a share with a capacity");
    for (const PeriodicJob& job : jobs_) {
      add({"local", 0, "jobs/" + job.name.value, 0}, {.job = &job});
      begin_iteration(scripts_.size() - 1, job.release.value);
    }
    for (const Demand& demand : workload_.demands) {
      const size_t share = WEIR_TRY(share_of(demand, policies_));
      add({.node = demand.node,
           .share = share,
           .channel = demand.channel.value,
           .wanted = 0,
           .size = static_cast<double>(demand.size.value.count),
           .depth = static_cast<double>(demand.depth.value)},
          {.demand = &demand, .bytes_left = demand.volume ? static_cast<double>(demand.volume->count) : unbounded});
    }
    for (size_t share = 0; workload_.device && share < policies_.shares.size(); ++share) {
      cluster_.devices.try_emplace(share, workload_.device->rate.value.per_second, workload_.device->latency.value,
                                   workload_.noise.value, workload_.seed + share);
    }
    return {};
  }

  void change_speeds(double now) {
    if (!workload_.device) return;
    const std::vector<SimulatedDevice::Change>& changes = workload_.device->changes;
    for (; next_change_ < changes.size() && changes[next_change_].at.value <= now; ++next_change_) {
      for (auto& [share, device] : cluster_.devices) device.set_speed(changes[next_change_].rate.value.per_second);
    }
  }

  void add(Load load, Script script) {
    const auto [entry, is_new] = channel_numbers_.emplace(load.channel, channel_numbers_.size());
    if (is_new) {
      outcome_.channels.push_back({load.channel});
      outcome_.timeline.series.push_back({load.channel});
    }
    script.channel = entry->second;
    loads_.push_back(std::move(load));
    scripts_.push_back(script);
  }

  void begin_iteration(size_t job, double from) {
    Script& script = scripts_[job];
    script.computes_until = from + phase_length(workload_, script.job->compute.value, job, 2 * script.iteration);
    script.bytes_left = capacity() * phase_length(workload_, script.job->io.value, job, 2 * script.iteration + 1);
    progress_[job].compute +=
        std::max(0.0, std::min(script.computes_until, workload_.end()) - std::max(from, workload_.begin()));
  }

  [[nodiscard]] static double wanted(const Script& script, double now, double seconds) {
    const double middle = now + seconds / 2;
    if (script.job != nullptr) return middle >= script.computes_until ? script.bytes_left / seconds : 0;
    const bool is_on = middle >= script.demand->from.value && (!script.demand->to || middle < script.demand->to->value);
    return is_on ? std::min(script.demand->rate.per_second, script.bytes_left / seconds) : 0;
  }

  void finish_step(size_t load, double now) {
    Script& script = scripts_[load];
    script.bytes_left -= loads_[load].moved;
    if (script.bytes_left >= 1 || (script.job != nullptr ? now < script.computes_until : loads_[load].wanted == 0))
      return;
    script.bytes_left = 0;
    if (script.job == nullptr) {
      outcome_.channels[script.channel].finished_at = now;
    } else if (++script.iteration < script.job->iterations.value) {
      begin_iteration(load, now);
    }
  }

  const Workload& workload_;
  const Policies& policies_;
  Duration step_;
  ModelCluster cluster_;
  std::vector<PeriodicJob> jobs_;
  std::vector<Progress> progress_;
  std::vector<Load> loads_;
  std::vector<Script> scripts_;
  std::map<std::string, size_t> channel_numbers_;
  size_t next_change_ = 0;
  Outcome outcome_;
};

}  // namespace

Result<Outcome> simulate(const Workload& workload, const Policies& policies) { return Run{workload, policies}.run(); }

}  // namespace weir::controller
