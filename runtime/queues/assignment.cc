#include "runtime/queues/assignment.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace weir {
namespace {

/// Beyond this a worker's queues wait for each other, and it gets help.
constexpr double full_load = 0.8;
/// Less than this is not worth a move.
constexpr double least_gain = 0.1;

struct Group {
  std::vector<QueueLoad*> queues;
  double load = 0;
  uint32_t busy_queues = 0;

  [[nodiscard]] uint32_t workers_wanted() const {
    return std::clamp(static_cast<uint32_t>(std::ceil(load / full_load)), 1U, std::max(busy_queues, 1U));
  }
};

void spread(const Group& group, uint32_t first, uint32_t count) {
  std::vector<double> loads(count);
  const auto is_placed = [&](const QueueLoad& queue) { return queue.worker - first < count; };
  for (const QueueLoad* queue : group.queues) {
    if (is_placed(*queue)) loads[queue->worker - first] += queue->load;
  }
  for (QueueLoad* queue : group.queues) {
    const auto lightest = std::ranges::min_element(loads);
    if (is_placed(*queue)) {
      double& own = loads[queue->worker - first];
      if (queue->load == 0 || own - queue->load < *lightest + least_gain) continue;
      own -= queue->load;
    }
    *lightest += queue->load;
    queue->worker = first + static_cast<uint32_t>(lightest - loads.begin());
  }
}

}  // namespace

void assign(std::span<QueueLoad> queues, uint32_t worker_count) {
  Group light;
  Group heavy;
  for (QueueLoad& queue : queues) {
    Group& group = queue.is_heavy && worker_count > 1 ? heavy : light;
    group.queues.push_back(&queue);
    group.load += queue.load;
    group.busy_queues += queue.load > 0 ? 1 : 0;
  }
  for (Group* group : {&light, &heavy}) std::ranges::stable_sort(group->queues, std::greater{}, &QueueLoad::load);

  const uint32_t for_light = std::min(light.workers_wanted(), worker_count - (heavy.busy_queues > 0 ? 1 : 0));
  const uint32_t free_workers = worker_count - (light.queues.empty() ? 0 : for_light);
  const uint32_t for_heavy = std::clamp(free_workers, 1U, heavy.workers_wanted());
  spread(light, 0, for_light);
  spread(heavy, worker_count - for_heavy, for_heavy);
}

}  // namespace weir
