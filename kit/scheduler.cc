#include <weir/scheduler.hpp>

namespace weir {

Result<> Scheduler::check_depth(const Located<uint32_t>& depth) {
  if (depth.value == 0) return bad_input(depth.where, "a depth is at least 1");
  return {};
}

void Scheduler::set(const Settings& settings) {
  settings_ = settings;
  // 24 hours is in effect forever, yet cannot overflow when added to an Instant.
  settings_.anticipation = std::min<Duration>(settings.anticipation, 24h);
  dispatch();
}

Verdict Scheduler::submit(Request& request, Place& place, Priority priority, double charge) {
  Level& level = level_of(priority);
  Flow& flow = flows_[request.channel];
  // Each priority has a virtual time of its own.
  if (std::exchange(flow.priority, priority) != priority) flow.finish = 0;
  place = {std::max(level.virtual_time, flow.finish), priority};
  flow.finish = place.tag + charge;
  if (flow.present++ == 0 && flow.left_at != Instant{}) {
    flow.is_prompt = executor_->now() - std::exchange(flow.left_at, {}) <= settings_.anticipation;
  }
  if (awaited_ == &flow) {
    awaited_ = nullptr;
    executor_->clear(timeout_);
  }

  if (waiting_count_ == 0 && outstanding_ + (awaited_ != nullptr ? 1 : 0) < settings_.depth) {
    ++outstanding_;
    level.virtual_time = place.tag;
    return forward();
  }
  if (level.waiting.empty()) level.served_at = executor_->now();
  level.waiting.emplace(place.tag, &request);
  ++waiting_count_;
  dispatch();
  return hold();
}

/// A program that makes one call at a time has no request waiting when its call ends. Without anticipation, two such
/// programs would alternate, whatever their weights.
void Scheduler::complete(const Request& request) {
  --outstanding_;
  Flow& flow = flows_[request.channel];
  if (--flow.present == 0 && settings_.anticipation > 0s && waiting_count_ > 0) {
    flow.left_at = executor_->now();
    if (awaited_ == nullptr && flow.is_prompt && request.result != -ECANCELED && is_owed_a_place(flow)) {
      awaited_ = &flow;
      timeout_.argument = this;
      timeout_.fire = [](void* self) {
        static_cast<Scheduler*>(self)->awaited_ = nullptr;
        static_cast<Scheduler*>(self)->dispatch();
      };
      executor_->set(timeout_, flow.left_at + settings_.anticipation);
    }
  }
  dispatch();
}

void Scheduler::cancel(const Request& request, const Place& place) {
  auto& waiting = level_of(place.priority).waiting;
  const auto [first, last] = waiting.equal_range(place.tag);
  waiting.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == &request; }));
  --waiting_count_;
  // Refund the channel's charges for requests that were never served.
  if (Flow& flow = flows_[request.channel]; --flow.present == 0) {
    flow.finish = std::min(flow.finish, level_of(flow.priority).virtual_time);
  }
}

/// At least one request must be waiting.
Scheduler::Level* Scheduler::next_level() {
  Level* best = nullptr;
  Level* starved = nullptr;
  for (Level& level : levels_) {
    if (level.waiting.empty()) continue;
    if (best == nullptr) {
      best = &level;
    } else if (executor_->now() - level.served_at >= settings_.max_wait &&
               level.served_at <= (starved != nullptr ? starved : best)->served_at) {
      starved = &level;
    }
  }
  return starved != nullptr ? starved : best;
}

bool Scheduler::is_owed_a_place(const Flow& flow) {
  const Level& rival = *next_level();
  const Level& own = level_of(flow.priority);
  if (&own != &rival) return &own < &rival && executor_->now() - rival.served_at < settings_.max_wait;
  return flow.finish < rival.waiting.begin()->first;
}

void Scheduler::dispatch() {
  while (waiting_count_ > 0 && outstanding_ + (awaited_ != nullptr ? 1 : 0) < settings_.depth) {
    Level& level = *next_level();
    const auto [tag, request] = *level.waiting.begin();
    level.waiting.erase(level.waiting.begin());
    level.virtual_time = std::max(level.virtual_time, tag);
    level.served_at = executor_->now();
    --waiting_count_;
    ++outstanding_;
    executor_->release(*request, forward());
  }
}

}  // namespace weir
