#include "controller/sim/exact.hpp"

#include <bit>
#include <deque>
#include <queue>

#include "controller/algorithms/io_sets.hpp"

namespace weir::controller {
namespace {

using Event = std::pair<double, size_t>;

/// As std::greater, with no branch to mispredict. No time is negative, so their bits are in the same order.
struct IsLater {
  static __uint128_t key(const Event& event) {
    return __uint128_t{std::bit_cast<uint64_t>(event.first)} << 64U | event.second;
  }
  bool operator()(const Event& left, const Event& right) const { return key(left) > key(right); }
};
using Events = std::priority_queue<Event, std::vector<Event>, IsLater>;

/// The device's own time, `service_`, runs at one over the sum of the priorities that it serves. A phase ends at a
/// service time that is known when it starts, so an event costs a heap operation however many jobs share the device.
class Model {
 public:
  Model(const Workload& workload, std::span<const PeriodicJob> jobs, const SetPolicy& policy)
      : workload_{workload}, jobs_{jobs}, states_(jobs.size()), progress_(jobs.size()) {
    std::map<int, size_t> sets;
    for (size_t job = 0; job < jobs.size(); ++job) {
      const int set = set_of(jobs[job].period());
      const std::array<int, 3> keys{0, set, static_cast<int>(job)};
      states_[job].set = sets.emplace(keys.at(size_t(policy.sets)), sets.size()).first->second;
      states_[job].priority = policy.has_priorities ? priority_of_set(set) : 1;
      compute(job, jobs[job].release.value);
    }
    queues_.resize(sets.size());
  }

  Metrics run() {
    run_until(workload_.begin());
    for (size_t job = 0; job < jobs_.size(); ++job) progress_[job].io = -io_done(job);
    run_until(workload_.end());
    for (size_t job = 0; job < jobs_.size(); ++job) progress_[job].io += io_done(job);
    return metrics_of(workload_.end() - workload_.begin(), progress_);
  }

 private:
  struct State {
    size_t set = 0;
    double priority = 1;
    uint64_t iteration = 0;
    /// The I/O time so far, including all of the phase that is being served.
    double io_begun = 0;
    std::optional<double> ends_at_service;
  };

  void run_until(double end) {
    for (;;) {
      const double next_io =
          serving_.empty() ? end + 1 : now_ + std::max(0.0, serving_.top().first - service_) * double(priorities_);
      const double next_compute = computing_.empty() ? end + 1 : computing_.top().first;
      const double time = std::min({next_io, next_compute, end});
      if (!serving_.empty()) service_ += (time - now_) / double(priorities_);
      now_ = time;
      if (time == end) return;
      time == next_io ? end_io(pop(serving_)) : ask_for_io(pop(computing_));
    }
  }

  static size_t pop(Events& events) {
    const size_t job = events.top().second;
    events.pop();
    return job;
  }

  void compute(size_t job, double from) {
    const double to = from + phase_length(workload_, jobs_[job].compute.value, job, 2 * states_[job].iteration);
    progress_[job].compute += std::max(0.0, std::min(to, workload_.end()) - std::max(from, workload_.begin()));
    computing_.emplace(to, job);
  }

  void ask_for_io(size_t job) {
    if (jobs_[job].io.value == 0) return end_iteration(job);
    std::deque<size_t>& queue = queues_[states_[job].set];
    queue.push_back(job);
    if (queue.size() == 1) serve(job);
  }

  void serve(size_t job) {
    State& state = states_[job];
    const double length = phase_length(workload_, jobs_[job].io.value, job, 2 * state.iteration + 1);
    state.io_begun += length;
    state.ends_at_service = service_ + length / state.priority;
    priorities_ += state.priority;
    serving_.emplace(*state.ends_at_service, job);
  }

  void end_io(size_t job) {
    State& state = states_[job];
    state.ends_at_service.reset();
    priorities_ -= state.priority;
    // Starting afresh keeps rounding from piling up.
    if (serving_.empty()) priorities_ = service_ = 0;
    std::deque<size_t>& queue = queues_[state.set];
    queue.pop_front();
    if (!queue.empty()) serve(queue.front());
    end_iteration(job);
  }

  void end_iteration(size_t job) {
    if (++states_[job].iteration < jobs_[job].iterations.value) compute(job, now_);
  }

  [[nodiscard]] double io_done(size_t job) const {
    const State& state = states_[job];
    return state.io_begun - (state.ends_at_service.value_or(service_) - service_) * state.priority;
  }

  const Workload& workload_;
  std::span<const PeriodicJob> jobs_;
  std::vector<State> states_;
  std::vector<Progress> progress_;
  /// By set; the first of each is being served.
  std::vector<std::deque<size_t>> queues_;
  Events computing_;
  Events serving_;
  double now_ = 0;
  double service_ = 0;
  /// A long double, because priorities that differ by many powers of ten are added and subtracted without end.
  long double priorities_ = 0;
};

}  // namespace

Metrics simulate(const Workload& workload, std::span<const PeriodicJob> jobs, const SetPolicy& policy) {
  return Model{workload, jobs, policy}.run();
}

}  // namespace weir::controller
